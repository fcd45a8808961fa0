// The tasks of one method that its limit keeps back, in a queue for each Task::place.
//
// Most of them would only join the method's sleepers. A few may hold what those are waiting for,
// and such a task waits at a different place in the code. Nobody knows which place that is, so each
// may have one thread beyond the limit. At a wrong place the first task falls asleep on that
// thread, and the rest wait. At the right one each task gives the thread back for the next.
//
// One thread is too few if the method's own are all hung, and the tasks block for a while. So a
// place earns another each time that it gives one back, and loses one each time that the method
// does.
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
  int held = 0;  // Threads that it got beyond the limit.
  int earned = 0;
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
  TaskList* OldestAdmitted(TaskList* rival, bool with_earned);

  // Counts a thread against the place that has `queue`. Returns that place, or null.
  Place* Charge(const TaskList& queue);
  // For a thread of `place`, which may then be gone, or for one of the method's own if it is null.
  void Release(Place* place, int max_earned);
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
