// One method's part of a SlowLane: its queues, and the rules for which of them may have a thread.
//
// A task that the limit keeps back may be what the method's threads are waiting for: it holds their
// pool's last connection, or is the child that a lock's holder joins. So the method has an
// *allowance* of threads beyond its limit, and three ways of finding the task that needs one.
//
// A holder has passed the point where the others sleep, so it is usually at a later Task::step.
// These *leaders* have a queue of their own. A holder that took a shorter path is no leader, and is
// found by its place: see places.h.
//
// Neither helps for long if holders come back for more, as they then fall asleep on the allowance's
// threads. So when the queue stands still, the method begins a *drain*. The calls that have a
// thread at that moment are its only leaders, and ordinary tasks get none. A sleeper that wakes and
// then waits therefore finds its thread still free, however often it does so.
#pragma once

#include <climits>
#include <cstdint>
#include <memory>

#include "flare/fiber/internal/sched/places.h"
#include "flare/fiber/internal/sched/task_queue.h"

namespace flare::internal {

struct LaneLimit {
  TaskProfile* owner = nullptr;
  int threads = INT_MAX;              // That it may hold through the lane.
  int threads_for_leaders = INT_MAX;  // With the allowance.
  // The step that nine in ten of its sleepers have not passed. It rises if leaders fall asleep.
  uint32_t crowd_step = UINT32_MAX;
  bool near = false;  // Whether its fast tasks must come through the lane too.

  int allowance() const { return threads_for_leaders - threads; }
};

// Under the lane's lock.
struct alignas(kCacheLineBytes) LaneAccount {
  // Whether ordinary tasks are kept back.
  bool closed() const { return held >= open_below; }
  bool draining() const { return drain_began_at != kNever; }
  bool empty() const {
    return leaders.empty() && swept.empty() && unswept.empty() &&
           !(places.in_use() && places.HasTasks());
  }

  // The queue that a thief takes from, which may be empty.
  TaskList& Oldest() {
    TaskList& younger = swept.empty() ? unswept : swept;
    TaskList& oldest = !leaders.empty() && leaders.oldest() < younger.oldest() ? leaders : younger;
    TaskList* placed = places.in_use() ? places.Oldest(&oldest) : nullptr;
    return placed ? *placed : oldest;
  }

  // The queue whose first task may have a thread, or null.
  TaskList* Admitted() {
    if (closed()) [[unlikely]]
      return AdmittedWhileClosed();
    TaskList& queue = Oldest();
    return queue.empty() ? nullptr : &queue;
  }

  // For a task that has just come, or one that a sweep has taken out.
  TaskList& QueueFor(const Task& task, TaskList& ordinary) {
    if (closed()) [[unlikely]]
      return QueueWhileClosed(task, ordinary);
    return task.step() > limit.crowd_step ? leaders : ordinary;
  }

  void SetLimit(const LaneLimit& next);
  // For a sweep that finds that no ordinary task has left since the last one.
  void NoteStill(SteadyTime now);
  // `place` is the one that had the thread, or null.
  void NoteRelease(Place* place);
  void EndDrain();

  LaneTicket ticket{this};
  LaneLimit limit;
  uint64_t bit = 0;
  int held = 0;
  int open_below = INT_MAX;  // The limit, unless it is draining.
  bool for_claimants = false;
  bool listed = false;  // Among those that wait for a turn.
  bool moved = true;    // Whether a task has left while it was open, since the last sweep.
  bool led = false;     // Whether a leader has left while it was closed, since then.
  TaskList leaders;
  TaskList swept;  // These two are one queue, parted where the next sweep begins.
  TaskList unswept;
  Places places{this};
  SteadyTime drain_began_at = kNever;
  int releases_to_drain = 0;
  int vain_retries = 0;  // Since a leader last moved.
  SteadyTime retried_at;
  std::unique_ptr<LaneAccount> claimants;  // From its first limit on. They are counted apart.

 private:
  bool MayRetry(SteadyTime now) const;
  bool InLowerHalf() const;
  bool HasRoomForLeaders() const;
  TaskList* AdmittedWhileClosed();
  TaskList& QueueWhileClosed(const Task& task, TaskList& ordinary);
};

}  // namespace flare::internal
