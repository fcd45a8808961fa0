#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/context/wait_list.h"

namespace flare::fiber {

// Like std::counting_semaphore, for fibers and plain threads alike. Waiters are served in order.
// The last user may destroy it as soon as it has its permit, even if release has not yet returned.
class CountingSemaphore {
 public:
  explicit CountingSemaphore(std::ptrdiff_t permits);

  static constexpr std::ptrdiff_t max() { return PTRDIFF_MAX; }

  void acquire() { AcquireUntil(internal::kNever); }
  bool try_acquire();
  template <class Rep, class Period>
  bool try_acquire_for(std::chrono::duration<Rep, Period> timeout) {
    return AcquireUntil(internal::TimeAfter(timeout));
  }
  template <class Clock, class Unit>
  bool try_acquire_until(std::chrono::time_point<Clock, Unit> deadline) {
    return AcquireUntil(internal::ToDeadline(deadline));
  }

  // Never waits.
  void release(std::ptrdiff_t n = 1);

 private:
  static constexpr std::ptrdiff_t kQueued = -1;

  bool AcquireUntil(SteadyTime deadline);
  bool AcquireOrMarkQueued();
  bool ReleaseUnlessQueued(std::ptrdiff_t n);

  std::atomic<std::ptrdiff_t> permits_;  // Or kQueued.
  internal::WaitList waiters_;
};

}  // namespace flare::fiber
