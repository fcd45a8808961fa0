// The timer that calls the monitor to a group when one of its workers may be stuck.
//
// A steady tick would cost a tenth of a core. So workers that start tasks keep pushing the deadline
// ahead, and the monitor runs only when they stop doing so, when one of them sees that a sibling is
// overdue with work in its hands, or when it has asked for a review.
//
// Invariant: a task that starts before `feed_at_` is covered by a deadline at most kSlowTimeout
// away, and one that starts later feeds the watchdog first, or goes *unwatched*.
//
// When calls come one at a time, the timer costs a third of each. But a stint can delay nothing
// while its worker holds no other work and a sibling is idle, so it needs no timer until one of the
// two changes. Its worker feeds the watchdog if it queues anything. So does the last idle sibling
// when it starts a task, or parks: each leaves the idle set before it counts the rest, so one of
// any two sees the other gone. A group of one worker has no sibling, so while its calls come alone
// it keeps a second thread idle, as a *lookout*.
#pragma once

#include <atomic>
#include <chrono>

#include "flare/base/chrono.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/sched/timer_queue.h"

namespace flare::internal {

class Group;

class Watchdog {
 public:
  // A worker that has been in one task for this long has its work taken over.
  static constexpr std::chrono::microseconds kStuckAfter{100};
  // Feeding is a system call, so this holds its cost to about 1%.
  static constexpr std::chrono::microseconds kFeedPeriod{300};
  static constexpr std::chrono::microseconds kTimeout = kFeedPeriod + kStuckAfter;
  // Behind a slow task nothing is held, and many of them just compute. They get as long as still
  // leaves time to start a thread within the millisecond.
  static constexpr std::chrono::microseconds kSlowTimeout{650};
  // How often the monitor looks at a group that runs slow tasks.
  static constexpr std::chrono::milliseconds kReviewPeriod{10};

  // The monitor finds an unwatched stint that never ends in time for a report after `stall`.
  Watchdog(Group& group, Duration stall);

  // Readable when the monitor should look at the group.
  int fd() const { return timer_.fd(); }

  // For a worker that is starting a task.
  bool hungry(SteadyTime now) const { return now >= feed_at_.load(); }
  // Returns false if it may go unwatched instead, which takes a fast task that is `alone`.
  bool Feed(SteadyTime now, bool slow_task, bool alone = false);
  // For a worker that is about to park, as a sibling may have counted on it.
  void EndUnwatchedStints();

  // Calls the monitor now.
  void Bark();

  // For an idle worker that expects to stay so: spares the monitor a wake-up if nothing is left to
  // watch.
  void Disarm();

  // For the monitor, after a look that began at `now`. Feeding may put off `look_at`, but not
  // `review_at`.
  void Rearm(SteadyTime now, SteadyTime look_at, SteadyTime review_at);

 private:
  void Set(SteadyTime deadline);
  void ReviewNoLaterThan(SteadyTime time);
  bool is_off() const { return feed_at_.load() == SteadyTime(); }
  void Push(SteadyTime now, bool slow_task);
  void NoteTraffic(bool alone);

  Group& group_;
  const Duration patrol_period_;
  std::atomic<SteadyTime> feed_at_{};  // Zero while no deadline covers a stint.
  std::atomic<SteadyTime> review_at_{kNever};
  std::atomic<int> solitude_{0};
  std::atomic<bool> calls_come_alone_{false};

  SpinLock lock_;
  TimerFd timer_;
  SteadyTime deadline_ = kNever;
  SteadyTime barked_at_;
};

}  // namespace flare::internal
