// The count becomes kQueued, and stops being so, only under the list's lock, and is kQueued
// whenever the list is not empty. Permits then go straight to waiters, so none can be overtaken.
//
// As with Mutex, permits are published either as the very last access, or while a waiter that has
// yet to be woken keeps the object alive.

#include "flare/fiber/semaphore.h"

#include "flare/base/logging.h"

namespace flare::fiber {

using internal::WaitList;

CountingSemaphore::CountingSemaphore(std::ptrdiff_t permits) : permits_(permits) {
  FLARE_CHECK_GE(permits, 0, "a CountingSemaphore cannot start below zero");
}

bool CountingSemaphore::try_acquire() {
  std::ptrdiff_t permits = permits_.load(std::memory_order_relaxed);
  while (permits > 0) {
    if (permits_.compare_exchange_weak(permits, permits - 1, std::memory_order_acquire))
      return true;
  }
  return false;
}

bool CountingSemaphore::AcquireUntil(SteadyTime deadline) {
  if (try_acquire()) return true;
  WaitList::Entry entry;
  {
    WaitList::Guard waiters(waiters_);
    if (AcquireOrMarkQueued()) return true;
    waiters.PushBack(entry);
  }
  return waiters_.Wait(entry, deadline);
}

bool CountingSemaphore::AcquireOrMarkQueued() {
  std::ptrdiff_t permits = permits_.load(std::memory_order_relaxed);
  while (!permits_.compare_exchange_weak(permits, permits > 0 ? permits - 1 : kQueued,
                                         std::memory_order_acquire)) {
  }
  return permits > 0;
}

void CountingSemaphore::release(std::ptrdiff_t n) {
  FLARE_CHECK_GE(n, 0, "a CountingSemaphore cannot release fewer than no permits");
  while (n > 0 && !ReleaseUnlessQueued(n)) {
    WaitList::Guard waiters(waiters_);
    if (!waiters.empty()) {
      for (; n > 0 && !waiters.empty(); --n) waiters.WakeFront();
      if (waiters.empty()) permits_.exchange(n, std::memory_order_release);
      return;
    }
    std::ptrdiff_t queued = kQueued;  // The waiters have timed out, or another release served them.
    permits_.compare_exchange_strong(queued, 0, std::memory_order_relaxed);
  }
}

bool CountingSemaphore::ReleaseUnlessQueued(std::ptrdiff_t n) {
  std::ptrdiff_t permits = permits_.load(std::memory_order_relaxed);
  while (permits != kQueued) {
    FLARE_CHECK_LE(n, max() - permits, "a CountingSemaphore overflowed");
    if (permits_.compare_exchange_weak(permits, permits + n, std::memory_order_release,
                                       std::memory_order_relaxed)) {
      return true;
    }
  }
  return false;
}

}  // namespace flare::fiber
