#pragma once

#include <chrono>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/context/fiber_task.h"
#include "flare/fiber/internal/sched/current.h"

namespace flare {

// Like std::thread, but a fiber is cheap to start, and gives up its thread when it waits, unless it
// holds a std::mutex or the like, or is in a PinnedRegion. It may wake on another thread. Fibers
// and plain threads alike may start and join one, while the runtime is up.
//
// As with std::thread, it ends the process if an exception escapes the function, or if a Fiber that
// is joinable is destroyed or assigned to.
class Fiber {
 public:
  // Never reused. Id() stands for no fiber.
  using Id = uint64_t;

  Fiber() = default;

  // Starts `function(args...)`, on copies of both. Never waits.
  template <class F, class... Args>
  requires std::is_invocable_v<std::decay_t<F>, std::decay_t<Args>...>
  explicit Fiber(F&& function, Args&&... args)
      : task_(new internal::FiberTaskFor<std::decay_t<F>, std::decay_t<Args>...>(
            std::forward<F>(function), std::forward<Args>(args)...)) {
    task_->StartTethered();
  }

  Fiber(Fiber&& other) noexcept : task_(std::exchange(other.task_, nullptr)) {}
  Fiber& operator=(Fiber other) noexcept {
    std::swap(task_, other.task_);
    return *this;
  }
  ~Fiber() {
    if (joinable()) DieUnjoined();
  }

  bool joinable() const { return task_ != nullptr; }
  Id get_id() const { return joinable() ? task_->id() : Id(); }

  // Waits until the function has returned, and it and the fiber's locals are destroyed. After
  // the runtime's end and in a forked child, where the fiber will never go on, it does not wait.
  void join() { JoinUntil(internal::kNever); }

  // These return false, and leave the fiber joinable, if time runs out.
  template <class Rep, class Period>
  [[nodiscard]] bool try_join_for(std::chrono::duration<Rep, Period> timeout) {
    return JoinUntil(internal::TimeAfter(timeout));
  }
  template <class Clock, class Unit>
  [[nodiscard]] bool try_join_until(std::chrono::time_point<Clock, Unit> deadline) {
    return JoinUntil(internal::ToDeadline(deadline));
  }

  // Lets the fiber run on by itself. The calls that it makes from now on, and those of the fibers
  // that it starts, are free of the deadline and the cancellation of the call that it came from. If
  // it is waiting when the runtime ends, it never goes on.
  void detach();

 private:
  [[noreturn]] static void DieUnjoined();

  bool JoinUntil(SteadyTime deadline);

  internal::FiberTask* task_ = nullptr;
};

}  // namespace flare
