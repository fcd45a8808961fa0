// The one allocation behind a Fiber: its callable, and where it meets its handle.
//
// The task and the handle each leave their mark in one word, with an atomic exchange. Whichever
// comes second sees the other's: a task that finds a joiner wakes it, and the last to need the
// object deletes it.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>

#include "flare/base/chrono.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/fiber/internal/context/locals.h"
#include "flare/fiber/internal/sched/callable_profile.h"
#include "flare/fiber/internal/sched/task.h"

namespace flare::internal {

class Waiter;

class FiberTask : public Task {
 public:
  uint64_t id() const { return id_; }

  // Returns whether the task has finished, and if so deletes it.
  bool JoinUntil(SteadyTime deadline);
  // Nobody will join it. It goes on working for its call, as that of a Future does.
  void Detach();

  // For a Fiber, in place of Post and Detach. The second also frees it of its call.
  void StartTethered();
  void CutLoose();

 protected:
  // Joins the caller's execution, and is charged to the same method.
  explicit FiberTask(TaskProfile* profile);
  virtual ~FiberTask() = default;

 private:
  enum class State { kRunning, kAwaited, kDetached, kFinished };

  void Run() final;
  bool AwaitFinish(SteadyTime deadline);

  // Calls the callable, and destroys it.
  virtual void Invoke() noexcept = 0;

  const uint64_t id_;
  RefPtr<Execution> execution_;
  RefPtr<Tether> tether_;  // Its own, or else its parent's. It does not change once posted.
  bool owns_tether_ = false;
  std::atomic<State> state_{State::kRunning};
  Waiter* joiner_ = nullptr;  // Published by kAwaited.
};

template <class F, class... Args>
class FiberTaskFor final : public FiberTask {
 public:
  template <class G, class... Given>
  explicit FiberTaskFor(G&& function, Given&&... args)
      : FiberTask(&callable_profile<F>),
        call_(Call{std::forward<G>(function), std::tuple<Args...>(std::forward<Given>(args)...)}) {}

 private:
  struct Call {
    F function;
    std::tuple<Args...> args;
  };

  void Invoke() noexcept override {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a task runs once.
    static_cast<void>(std::apply(std::move(call_->function), std::move(call_->args)));
    call_.reset();
  }

  std::optional<Call> call_;
};

}  // namespace flare::internal
