// The tasks of one method that its limit keeps back, in a queue for each Task::place.
//
// Most of them would only join the method's sleepers. A few may hold what those are waiting for,
// and such a task waits at a different place in the code. Nobody knows which place that is, so each
// may have one thread beyond the limit. A wrong place spends its thread and is then quiet. The
// right one gets its thread back, again and again.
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
  int held = 0;           // Threads that it got beyond the limit.
  bool has_pass = false;  // Whether its next task may go although it holds some.
  bool retried = false;
};

// For one thread at a time.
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
  TaskList* OldestAdmitted(TaskList* rival);

  // Counts a thread against the place that has `queue`. Returns that place, or null.
  Place* Charge(const TaskList& queue);
  void DropIdle();

  // Gives a pass to one place, in case its thread is asleep and holders wait behind it. Holders are
  // few, so it takes the shortest queue. A long one gets no second pass unless the first has
  // helped. Returns whether it gave one.
  bool Retry();
  // `helped` says whether the method has moved since then.
  void JudgeLastRetry(bool helped);
  void ForgetRetries();

 private:
  LaneAccount* const account_;
  std::vector<std::unique_ptr<Place>> places_;
  uintptr_t last_retried_ = Task::kUnknownPlace;
};

}  // namespace flare::internal
