// A group's timers: a heap for each worker, so that arming one contends with nobody, and a single
// kernel timer in the group's epoll set. Timers that fall due are thus an event like any other,
// which whichever worker polls will get, so a blocked worker holds none back.
//
// The kernel timer is never later than the earliest deadline. Arm pushes, and then moves the
// kernel timer if it is later. Expiry first marks the kernel timer as unset, and then scans the
// heaps; the heap's lock orders the two, so either the scan sees the new timer or Arm sees the
// mark. Cancel leaves the kernel timer alone, at the price of one idle wake-up.
//
// Once the scheduler is stopping, no timer expires. One that outlives it can still be cancelled.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/internal/sched/poller.h"
#include "flare/fiber/internal/sched/timer.h"

namespace flare::internal {

// A kernel timer on the steady clock. It is readable from its deadline until it is set again.
class TimerFd {
 public:
  TimerFd();

  int fd() const { return fd_.get(); }

  // kNever disarms it.
  void Set(SteadyTime deadline);

 private:
  const UniqueFd fd_;
};

class alignas(kCacheLineBytes) TimerHeap {
 public:
  ~TimerHeap();

  void Push(Timer* timer, SteadyTime deadline);
  bool Remove(Timer* timer);

  // Expires some of the timers that are due, and returns the earliest deadline that is left.
  SteadyTime Expire(SteadyTime now);

 private:
  // Most timers lie on the stacks of sleeping fibers, out of the cache. So an entry that moves
  // tells its slot, and not its timer.
  struct Entry {
    SteadyTime deadline;
    uint32_t slot;
  };
  struct Slot {
    Timer* timer;
    uint32_t index;  // Of its entry; or, while it is free, of the next free slot.
  };

  Timer* RemoveAt(size_t index);
  void Settle(size_t hole, Entry entry);
  void Place(size_t index, Entry entry);

  SpinLock lock_;
  std::vector<Entry> entries_;
  std::vector<Slot> slots_;
  uint32_t free_slot_ = 0;  // slots_.size() if there is none.
};

class TimerQueue final : private Pollable {
 public:
  TimerQueue(Poller& poller, size_t heaps);

  TimerHeap& HeapFor(size_t worker_index) { return heaps_[worker_index % heaps_.size()]; }

  void WakeNoLaterThan(SteadyTime deadline);

 private:
  void OnEvents(uint32_t events) override;

  std::vector<TimerHeap> heaps_;
  SpinLock kernel_lock_;
  TimerFd kernel_timer_;
  std::atomic<SteadyTime> kernel_deadline_{kNever};
  const Registration registration_;
};

}  // namespace flare::internal
