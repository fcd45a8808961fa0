#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/context/wait_list.h"
#include "flare/fiber/internal/sched/lock_claim.h"

namespace flare::fiber {

// Like std::timed_mutex, but it suspends a fiber instead of blocking its thread. Plain threads may
// share it with fibers. Nobody starves.
//
// Prefer it for a lock that is held across a wait, such as an RPC. A std::mutex is right there too,
// but its holder and each fiber that wants it then keep a thread.
class Mutex {
 public:
  constexpr Mutex() = default;

  void lock() {
    internal::BeginLockClaim();
    if (!Change(0, kLocked, std::memory_order_acquire)) [[unlikely]]
      LockUntil(internal::kNever);
  }

  bool try_lock() {
    internal::BeginLockClaim();
    return internal::KeepLockClaimIf(TryLock());
  }

  template <class Rep, class Period>
  bool try_lock_for(std::chrono::duration<Rep, Period> timeout) {
    internal::BeginLockClaim();
    return internal::KeepLockClaimIf(TryLock() || LockUntil(internal::TimeAfter(timeout)));
  }
  template <class Clock, class Unit>
  bool try_lock_until(std::chrono::time_point<Clock, Unit> deadline) {
    internal::BeginLockClaim();
    return internal::KeepLockClaimIf(TryLock() || LockUntil(internal::ToDeadline(deadline)));
  }

  void unlock() {
    if (!Change(kLocked, 0, std::memory_order_release)) [[unlikely]]
      UnlockContended();
    internal::EndLockClaim();
  }

 private:
  static constexpr uint32_t kLocked = 1;
  static constexpr uint32_t kQueued = 2;

  bool Change(uint32_t from, uint32_t to, std::memory_order order) {
    return state_.compare_exchange_strong(from, to, order, std::memory_order_relaxed);
  }

  bool TryLock() { return !(state_.fetch_or(kLocked, std::memory_order_acquire) & kLocked); }
  bool LockUntil(SteadyTime deadline);
  bool LockBySpinning();
  bool LockOrMarkQueued();
  void UnlockContended();

  std::atomic<uint32_t> state_{0};
  internal::WaitList waiters_;
};

}  // namespace flare::fiber
