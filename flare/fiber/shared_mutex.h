#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/context/wait_list.h"

namespace flare::fiber {

// Like std::shared_timed_mutex, for fibers and plain threads alike. Waiters are served in order, so
// neither writers nor readers starve. A reader must therefore not lock it a second time: a writer
// may have queued in between.
class SharedMutex {
 public:
  constexpr SharedMutex() = default;

  void lock() { Acquire(kWriter, internal::kNever); }
  bool try_lock() { return TryClaim(kWriter); }
  template <class Rep, class Period>
  bool try_lock_for(std::chrono::duration<Rep, Period> timeout) {
    return Acquire(kWriter, internal::TimeAfter(timeout));
  }
  template <class Clock, class Unit>
  bool try_lock_until(std::chrono::time_point<Clock, Unit> deadline) {
    return Acquire(kWriter, internal::ToDeadline(deadline));
  }
  void unlock() { Release(kWriter); }

  void lock_shared() { Acquire(kReader, internal::kNever); }
  bool try_lock_shared() { return TryClaim(kReader); }
  template <class Rep, class Period>
  bool try_lock_shared_for(std::chrono::duration<Rep, Period> timeout) {
    return Acquire(kReader, internal::TimeAfter(timeout));
  }
  template <class Clock, class Unit>
  bool try_lock_shared_until(std::chrono::time_point<Clock, Unit> deadline) {
    return Acquire(kReader, internal::ToDeadline(deadline));
  }
  void unlock_shared() { Release(kReader); }

 private:
  // The state is kQueued, if set, plus the share of each holder: kWriter or kReader.
  static constexpr uint32_t kQueued = 1;
  static constexpr uint32_t kWriter = 2;
  static constexpr uint32_t kReader = 4;

  static bool HasRoom(uint32_t state, uint32_t share);

  bool TryClaim(uint32_t share);
  bool TryAcquire(uint32_t share);
  bool Acquire(uint32_t share, SteadyTime deadline);
  bool AcquireOrMarkQueued(uint32_t share);
  void Release(uint32_t share);
  bool ReleaseUnlessAwaited(uint32_t share);
  void Admit(internal::WaitList::Guard& waiters);

  std::atomic<uint32_t> state_{0};
  internal::WaitList waiters_;
};

}  // namespace flare::fiber
