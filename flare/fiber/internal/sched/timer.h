#pragma once

#include <cstdint>

#include "flare/base/chrono.h"

namespace flare::internal {

class Group;
class TimerHeap;

// An intrusive one-shot timer. Arming and cancelling allocate nothing, and make a system call only
// if the timer is due before all that its group is waiting for.
//
// Its owner serialises calls of Arm and Cancel, and cancels it before destroying it.
class Timer {
 public:
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  // Arms it in the caller's group, or in `group`. Cancels it first.
  void Arm(SteadyTime deadline);
  void Arm(SteadyTime deadline, Group& group);

  // Returns whether it was still pending. Either way, OnExpired is not running afterwards.
  bool Cancel();

 protected:
  Timer() = default;
  ~Timer() = default;

  // Runs on a worker, under a lock that Arm and Cancel take. So it must do next to nothing, such as
  // posting a task, and touch no timer. The timer is not used again after it.
  virtual void OnExpired() = 0;

 private:
  friend class TimerHeap;
  static constexpr uint32_t kNotPending = UINT32_MAX;

  TimerHeap* heap_ = nullptr;    // Where it was last armed. The owner's.
  uint32_t slot_ = kNotPending;  // Guarded by the heap's lock.
};

}  // namespace flare::internal
