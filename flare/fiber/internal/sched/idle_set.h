// The workers of a group that sleep in its epoll set, and the protocol that wakes them.
//
// A worker announces that it is idle and then looks for work once more; a producer queues work and
// then looks for an idle worker. There is a full fence inside each pair, so at least one of them
// sees the other.
//
// Only one wake-up is under way at a time, which spares producers most system calls. One that
// finds `waking_` set relies on whoever takes that wake-up: it clears the flag before it looks for
// work, so it sees what was queued, and it wakes the next worker if it leaves work behind.
#pragma once

#include <atomic>

#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/sched/poller.h"

namespace flare::internal {

class alignas(kCacheLineBytes) IdleSet {
 public:
  explicit IdleSet(Poller& poller) : poller_(poller) {}

  int size() const { return size_.load(); }

  // After Enter, look for work once more before sleeping.
  void Enter() {
    size_.fetch_add(1);
    FenceAfterAtomic();
  }
  void Leave() { size_.fetch_sub(1); }

  // For the worker whose poll took the wake-up, before it looks for work.
  void OnWoken() {
    waking_.exchange(false);
    FenceAfterAtomic();
  }

  // Call it after queueing work. Returns false if nobody is idle.
  bool WakeOne() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (size_.load() == 0) return false;
    if (!waking_.exchange(true)) poller_.Wake();
    return true;
  }

 private:
  // On x86 a read-modify-write is a full fence already.
  static void FenceAfterAtomic() {
#if defined(__x86_64__)
    std::atomic_signal_fence(std::memory_order_seq_cst);
#else
    std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
  }

  Poller& poller_;
  std::atomic<int> size_{0};
  std::atomic<bool> waking_{false};
};

}  // namespace flare::internal
