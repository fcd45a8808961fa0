#pragma once

#include <atomic>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/context/fiber_pool.h"
#include "flare/fiber/internal/monitor/crew.h"
#include "flare/fiber/internal/monitor/sleep_meter.h"
#include "flare/fiber/internal/monitor/watchdog.h"
#include "flare/fiber/internal/placement/placement.h"
#include "flare/fiber/internal/sched/descriptor_set.h"
#include "flare/fiber/internal/sched/idle_set.h"
#include "flare/fiber/internal/sched/poller.h"
#include "flare/fiber/internal/sched/scheduler_options.h"
#include "flare/fiber/internal/sched/slow_lane.h"
#include "flare/fiber/internal/sched/task_queue.h"
#include "flare/fiber/internal/sched/timer_queue.h"

namespace flare::internal {

// A scheduling group: a few workers on one NUMA node, and all that they share. Fast calls touch
// nothing outside their group. Thread-safe.
class Group {
 public:
  // Starts no thread.
  Group(int index, const GroupPlan& plan, int max_spares, const SchedulerOptions& options);

  // Introduces another group. Only before the threads start.
  void AddNeighbour(Group* other);

  // The lanes hold the work that any worker may take. Tasks that have proved fast, which include
  // socket events, have a lane of their own, so that they pass a backlog of slow ones.
  TaskQueue& fast_lane() { return fast_lane_; }
  SlowLane& slow_lane() { return slow_lane_; }
  void Enqueue(Task* task, SteadyTime now) {
    task->fast(index_) ? fast_lane_.Push(task, now) : slow_lane_.Push(task, now);
  }
  // Flush tasks that their workers left behind, which are due at 200 us of age.
  TaskQueue& corked() { return corked_; }

  SteadyTime oldest_task() const { return std::min(fast_lane_.oldest(), slow_lane_.oldest()); }
  bool has_shared_work() const { return oldest_task() != kNever || !corked_.empty(); }

  // If there is shared work, wakes the nearest idle worker that may take it.
  void CallForHelp(SteadyTime now);

  // Wakes an idle worker of another group that has room for a method which is kept back here.
  void OfferKeptBack();

  // The nearest group with an idle worker that may take a task of that age. May be this one.
  Group* FindHelper(Duration waited);

  // For `thief`, a worker of this group with nothing to do: a task of one of its siblings, else of
  // the node's other groups, else one that has waited long on another node. Other groups are left
  // alone unless they have asked for help.
  Task* Steal(Worker& thief, SteadyTime now);
  // How many tasks it has taken from other groups.
  uint64_t tasks_taken() const { return tasks_taken_.load(std::memory_order_relaxed); }

  int index() const { return index_; }
  const GroupPlan& plan() const { return plan_; }
  Poller& poller() { return poller_; }
  DescriptorSet& descriptors() { return descriptors_; }
  IdleSet& idle() { return idle_; }
  TimerQueue& timers() { return timers_; }
  FiberPool& fibers() { return fibers_; }
  Watchdog& watchdog() { return watchdog_; }
  SleepMeter& sleep_meter() { return sleep_meter_; }
  Crew& crew() { return crew_; }

  // True at most once in `period`, whoever asks.
  bool TakePollTurn(SteadyTime now, Duration period) {
    SteadyTime due = poll_turn_at_.load(std::memory_order_relaxed);
    return now >= due &&
           poll_turn_at_.compare_exchange_strong(due, now + period, std::memory_order_relaxed);
  }
  // For a poll that has not taken all that there was.
  void ReturnPollTurn() { poll_turn_at_.store({}, std::memory_order_relaxed); }

 private:
  void SetWantsHelp(bool wanted);
  Task* Surrender(SteadyTime queued_before, Group& thief, SteadyTime now);

  const int index_;
  const GroupPlan plan_;
  std::vector<Group*> same_node_;
  std::vector<Group*> other_nodes_;
  // All that other groups read of one that keeps up, so it is apart from what calls write.
  std::atomic<bool> wants_help_{false};

  alignas(kCacheLineBytes) Poller poller_;
  IdleSet idle_;
  std::atomic<SteadyTime> poll_turn_at_{};
  std::atomic<uint64_t> tasks_taken_{0};
  alignas(kCacheLineBytes) TaskQueue fast_lane_;
  TaskQueue corked_;
  SlowLane slow_lane_;
  alignas(kCacheLineBytes) TimerQueue timers_;
  alignas(kCacheLineBytes) FiberPool fibers_;
  alignas(kCacheLineBytes) Watchdog watchdog_;
  SleepMeter sleep_meter_;
  alignas(kCacheLineBytes) DescriptorSet descriptors_{poller_};
  alignas(kCacheLineBytes) Crew crew_;
};

}  // namespace flare::internal
