// Keeps one kind of work from taking all of a group's threads.
//
// While the group is near its limit of threads, or the monitor has put a limit on a profile, a
// worker asks before it starts a task. It counts the workers that are in the same profile; if they
// are too many, the task waits here, holding no thread and no stack. Counting and claiming happen
// under one lock, so the count cannot be overshot.
//
// A profile with no worker is always admitted, so a waiting task always has a predecessor, whose
// worker passes its place on. Should it miss the task by a hair, the monitor's review finds it.
#pragma once

#include <atomic>
#include <climits>
#include <map>
#include <mutex>

#include "flare/fiber/internal/sched/task_queue.h"

namespace flare::internal {

class Group;
class Worker;

class Rationing {
 public:
  static constexpr int kNoLimit = INT_MAX;

  explicit Rationing(Group& group) : group_(group) {}

  // Whether workers must call Admit and PassOn.
  bool in_force() const { return in_force_.load(std::memory_order_relaxed); }

  // Returns false if it has kept the task back, or had it give up because too many are.
  bool Admit(Task* task, Worker& worker);

  // For a worker that has left a task of `profile`: gives it one that was kept back, if any.
  void PassOn(TaskProfile* profile, Worker& worker);

  // The rest is for the monitor.

  // Says whether the group has, or is about to have, most of the threads that it may.
  void SetScarce(bool scarce);

  // At most `limit` workers may be in `profile`.
  void SetLimit(TaskProfile* profile, int limit);
  bool HasWaiting(TaskProfile* profile);

  // Queues again the waiting tasks for which there is room, and those that have expired.
  void Review();

 private:
  struct Ration {
    int limit = kNoLimit;
    TaskQueue waiting;
  };

  int RoomFor(TaskProfile* profile, int limit) const;
  void ReleaseExpired(TaskQueue& waiting, SteadyTime now);
  void Update();

  Group& group_;
  std::atomic<bool> in_force_{false};

  std::mutex mutex_;
  bool scarce_ = false;
  SteadyTime next_sweep_;
  std::map<TaskProfile*, Ration> rations_;
};

}  // namespace flare::internal
