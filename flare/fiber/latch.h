#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/context/wait_list.h"

namespace flare::fiber {

// Like std::latch, for fibers and plain threads alike, and with timed waits. The only waiter may
// destroy it as soon as a wait succeeds, even if count_down has not yet returned.
class Latch {
 public:
  explicit Latch(std::ptrdiff_t count);

  // Never waits. Going below zero ends the process.
  void count_down(std::ptrdiff_t n = 1);

  void wait() const { WaitUntil(internal::kNever); }
  void arrive_and_wait(std::ptrdiff_t n = 1) {
    count_down(n);
    wait();
  }

  // These return whether the count has reached zero.
  bool try_wait() const;
  template <class Rep, class Period>
  bool wait_for(std::chrono::duration<Rep, Period> timeout) const {
    return WaitUntil(internal::TimeAfter(timeout));
  }
  template <class Clock, class Unit>
  bool wait_until(std::chrono::time_point<Clock, Unit> deadline) const {
    return WaitUntil(internal::ToDeadline(deadline));
  }

 private:
  bool WaitUntil(SteadyTime deadline) const;

  std::atomic<std::ptrdiff_t> count_;
  mutable internal::WaitList waiters_;
  // Guarded by the list's lock. A waiter that went by count_ could return, and destroy the latch,
  // before the last count_down had finished with the list.
  bool open_;
};

}  // namespace flare::fiber
