// kQueued changes only under the list's lock, and is set whenever the list is not empty. While it
// is set, nobody takes a share for themselves, and the last holder leaves only under that lock. So
// whoever has the lock can give shares to the front of the list, and does so whenever the last
// holder or a waiter leaves. A waiter is woken with its share already taken.
//
// As with Mutex, the last share is given up either as the very last access, or while a waiter keeps
// the object alive.

#include "flare/fiber/shared_mutex.h"

#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/lock_claim.h"

namespace flare::fiber {

using internal::WaitList;

bool SharedMutex::HasRoom(uint32_t state, uint32_t share) {
  return share == kWriter ? state == 0 : (state & (kWriter | kQueued)) == 0;
}

bool SharedMutex::TryClaim(uint32_t share) {
  internal::BeginLockClaim();
  return internal::KeepLockClaimIf(TryAcquire(share));
}

bool SharedMutex::TryAcquire(uint32_t share) {
  uint32_t state = state_.load(std::memory_order_relaxed);
  while (HasRoom(state, share)) {
    if (state_.compare_exchange_weak(state, state + share, std::memory_order_acquire)) return true;
  }
  return false;
}

bool SharedMutex::Acquire(uint32_t share, SteadyTime deadline) {
  internal::BeginLockClaim();
  if (TryAcquire(share)) return true;
  WaitList::Entry entry(/*wants_ownership=*/share == kWriter);
  {
    WaitList::Guard waiters(waiters_);
    if (AcquireOrMarkQueued(share)) return true;
    waiters.PushBack(entry);
  }
  if (waiters_.Wait(entry, deadline)) return true;
  {
    WaitList::Guard waiters(waiters_);
    Admit(waiters);  // Readers may have been waiting only for this writer.
  }
  return internal::KeepLockClaimIf(false);
}

bool SharedMutex::AcquireOrMarkQueued(uint32_t share) {
  uint32_t state = state_.load(std::memory_order_relaxed);
  while (!state_.compare_exchange_weak(
      state, HasRoom(state, share) ? state + share : state | kQueued, std::memory_order_acquire)) {
  }
  return HasRoom(state, share);
}

void SharedMutex::Release(uint32_t share) {
  while (!ReleaseUnlessAwaited(share)) {
    WaitList::Guard waiters(waiters_);
    if (!waiters.empty()) {
      state_.fetch_sub(share, std::memory_order_release);
      Admit(waiters);
      break;
    }
    state_.fetch_and(~kQueued, std::memory_order_relaxed);  // The waiters have timed out.
  }
  internal::EndLockClaim();
}

bool SharedMutex::ReleaseUnlessAwaited(uint32_t share) {
  uint32_t state = state_.load(std::memory_order_relaxed);
  FLARE_CHECK(share == kWriter ? (state & kWriter) != 0 : state >= kReader,
              "the SharedMutex is not locked in that mode");
  while (state != (share | kQueued)) {
    if (state_.compare_exchange_weak(state, state - share, std::memory_order_release,
                                     std::memory_order_relaxed)) {
      return true;
    }
  }
  return false;
}

void SharedMutex::Admit(WaitList::Guard& waiters) {
  while (!waiters.empty()) {
    const uint32_t share = waiters.front().wants_ownership() ? kWriter : kReader;
    if (!HasRoom(state_.load(std::memory_order_relaxed) & ~kQueued, share)) return;
    state_.fetch_add(share, std::memory_order_acquire);
    waiters.WakeFront();
  }
  state_.fetch_and(~kQueued, std::memory_order_relaxed);
}

}  // namespace flare::fiber
