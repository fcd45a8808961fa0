// Where a group's slow tasks wait: a queue for each method, and a limit on the threads that each
// may hold. Here a *method* is whatever a task is charged to, its Task::owner.
//
// Methods take turns, so a backlog of one delays no other. A method that holds as many threads as
// it may has no turn. Its tasks stay queued in their order, with no thread, and without a stack if
// they have not begun. Nothing has to pass a thread on: the worker that gives one back looks for
// work next, and finds the method's turn restored.
//
// A task that is kept back may be what the method's threads are waiting for: lane_account.h says
// how it gets through. A fiber that claims one of our locks is known to be waited for, perhaps by
// other methods, and is counted apart.
//
// All of it is under one lock. What is read without it is published before the lock is released.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/sched/lane_account.h"
#include "flare/fiber/internal/sched/task_queue.h"

namespace flare::internal {

// Thread-safe.
class SlowLane {
 public:
  using Limit = LaneLimit;

  SlowLane();
  ~SlowLane();

  // These take no lock, and may be out of date. A caller that is about to sleep fences first.

  // When the task that Pop would give was queued, or kNever.
  SteadyTime oldest() const { return oldest_.load(std::memory_order_relaxed); }
  bool empty() const { return oldest() == kNever; }
  // Whether `task` may run only by way of Pop. Now and then also true of an innocent method.
  bool Restricts(const Task& task) const {
    const uint64_t restricted = restricted_.load(std::memory_order_relaxed);
    return restricted != 0 && (restricted & BitOf(*task.owner()));
  }
  bool keeps_back() const { return kept_back_.load(std::memory_order_relaxed) != 0; }
  // Whether it keeps back a method that `other` does not restrict.
  bool KeepsWorkFor(const SlowLane& other) const {
    return kept_back_.load(std::memory_order_relaxed) &
           ~other.restricted_.load(std::memory_order_relaxed);
  }

  // When a method last began to drain. A stint that spans that moment sets Task::leads_in_drain.
  SteadyTime last_drain_at() const { return last_drain_at_.load(std::memory_order_relaxed); }

  void Push(Task* task, SteadyTime queued_at);

  // The next task of the method whose turn it is, or null. It counts as a thread of its method
  // until `*ticket` is released.
  Task* Pop(SteadyTime now, const LaneTicket** ticket);
  void Release(const LaneTicket* ticket);
  // Whether it is counted among its method's claimants of locks.
  static bool IsForClaimants(const LaneTicket& ticket);

  // For a worker of another group: a task that was queued no later than `queued_before`, kept back
  // or not, of a method that `thief` does not restrict. Or null.
  Task* Surrender(SteadyTime queued_before, const SlowLane& thief);

  // The rest is for the monitor.

  // Methods that are not named have no limit. Returns whether it restricts one that it did not.
  bool SetLimits(std::span<const Limit> limits);

  // Takes out the tasks that have expired in queues which have not moved since the last call. Looks
  // at a bounded number, and goes on from there the next time.
  TaskList Sweep(SteadyTime now);

 private:
  using Account = LaneAccount;

  static uint64_t BitOf(const TaskProfile& owner) { return uint64_t{1} << owner.number() % 64; }

  Account& AccountOf(TaskProfile* owner);
  Account& OpenAccount(TaskProfile* owner);
  TaskList* SkipKeptBack();
  void PassTurnTo(size_t position);
  Task* PopBeyondLimit(TaskList& queue, const LaneTicket** ticket);
  void SweepAccount(Account& account, SteadyTime now, TaskList* expired);
  void Enlist(Account& account);
  Task* Take(size_t position, TaskList& queue);
  void Publish();
  void PublishUnderLimits();

  SpinLock lock_;
  std::vector<std::unique_ptr<Account>> accounts_;  // By TaskProfile::number.
  std::vector<Account*> waiting_;     // Those with tasks, in the order of their turns.
  SteadyTime turn_ends_at_ = kNever;  // Of the first of them; kNever until it begins.
  std::vector<Account*> limited_;
  std::atomic<SteadyTime> oldest_{kNever};
  std::atomic<uint64_t> kept_back_{0};  // Sets of methods, by BitOf.
  std::atomic<SteadyTime> last_drain_at_{};
  // Fast calls read it, so it is apart from what slow ones write.
  alignas(kCacheLineBytes) std::atomic<uint64_t> restricted_{0};
};

}  // namespace flare::internal
