// kQueued changes only under the list's lock, and is set whenever the list is not empty. A waiter
// sets it while the mutex is locked, so that holder's unlock goes the slow way and wakes someone.
//
// The woken waiter competes with newcomers, because keeping the mutex for a fiber that is not yet
// running would stall all who are. If it loses, it goes back to the front, and once its patience is
// spent it asks to be handed the mutex still locked.
//
// The mutex may be destroyed once it is free and nobody waits. So an unlock frees it either as its
// very last access, or while a waiter that it has yet to wake keeps it alive.

#include "flare/fiber/mutex.h"

#include "flare/base/logging.h"

namespace flare::fiber {
namespace {

using internal::WaitList;

// Hundreds of wake-ups long, so that hand-overs cost little throughput.
constexpr std::chrono::milliseconds kPatience{1};

// Loads, worth a few hundred nanoseconds: less than it costs to suspend and be woken.
constexpr int kSpins = 256;

}  // namespace

bool Mutex::LockUntil(SteadyTime deadline) {
  if (LockBySpinning()) return true;
  const SteadyTime patient_until = ReadSteadyClock() + kPatience;
  for (bool lost = false;; lost = true) {
    WaitList::Entry entry(/*wants_ownership=*/lost && ReadSteadyClock() >= patient_until);
    {
      WaitList::Guard waiters(waiters_);
      if (LockOrMarkQueued()) return true;
      lost ? waiters.PushFront(entry) : waiters.PushBack(entry);
    }
    if (!waiters_.Wait(entry, deadline)) return false;
    if (entry.wants_ownership() || TryLock()) return true;
  }
}

bool Mutex::LockBySpinning() {
  for (int spins = 0; spins < kSpins; ++spins) {
    const uint32_t state = state_.load(std::memory_order_relaxed);
    if (!(state & kLocked) && TryLock()) return true;
    if (state & kQueued) break;
  }
  return false;
}

bool Mutex::LockOrMarkQueued() {
  uint32_t state = state_.load(std::memory_order_relaxed);
  while (!state_.compare_exchange_weak(state, state | (state & kLocked ? kQueued : kLocked),
                                       std::memory_order_acquire, std::memory_order_relaxed)) {
  }
  return !(state & kLocked);
}

void Mutex::UnlockContended() {
  FLARE_CHECK(state_.load(std::memory_order_relaxed) & kLocked, "the Mutex is not locked");
  do {
    WaitList::Guard waiters(waiters_);
    if (!waiters.empty()) {
      const uint32_t locked = waiters.front().wants_ownership() ? kLocked : 0;
      waiters.WakeFront();
      state_.store(locked | (waiters.empty() ? 0 : kQueued), std::memory_order_release);
      return;
    }
    state_.store(kLocked, std::memory_order_relaxed);  // The waiters have timed out.
  } while (!Change(kLocked, 0, std::memory_order_release));
}

}  // namespace flare::fiber
