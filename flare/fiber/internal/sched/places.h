// The tasks of one method that its limit keeps back, in a queue for each Task::place.
//
// Most of them would only join the method's sleepers. A few may hold what those are waiting for,
// and such a task waits at a different place in the code. Nobody knows which place that is, so each
// may take the method one thread beyond its limit. A wrong place spends its thread and is then
// quiet. The right one gets its thread back, again and again.
//
// A holder may give back a connection, and then fall asleep itself waiting for another. So a place
// may also go on whenever the method holds fewer threads than it did with that task: the sleeper
// that was woken has paid for it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "flare/fiber/internal/sched/task_queue.h"

namespace flare::internal {

struct LaneAccount;
struct Place;

// Says what a thread is counted against.
struct LaneTicket {
  LaneAccount* account;
  Place* place = nullptr;
};

struct Place {
  const uintptr_t id;
  LaneTicket ticket;
  TaskList tasks;
  int held = 0;     // Of the method's threads.
  int ceiling = 0;  // The most that the method has held when a task from here began.
  int retries = 0;
};

// For one thread at a time. `held` is how many threads the whole method holds.
class Places {
 public:
  explicit Places(LaneAccount* account) : account_(account) {}

  // Whether any has a task or a thread.
  bool in_use() const { return !places_.empty(); }
  bool HasTasks() const;

  // Null if that would make more than `most` places.
  TaskList* QueueAt(uintptr_t id, int most);

  // These give the queue whose first task is oldest, or null if all are empty. `rival` takes part
  // too, unless it is null.
  TaskList* Oldest(TaskList* rival);
  TaskList* OldestAdmitted(TaskList* rival, int held);

  // Counts a thread for the first task of `queue`, which `held` includes. Null if it is no place's.
  Place* Charge(const TaskList& queue, int held);
  void DropIdle();

  // For when nothing moves: admits one more task. Holders are few, so short queues come first.
  void Retry(int held);

 private:
  LaneAccount* const account_;
  std::vector<std::unique_ptr<Place>> places_;
};

}  // namespace flare::internal
