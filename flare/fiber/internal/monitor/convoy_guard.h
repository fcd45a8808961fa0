#pragma once

#include <map>

#include "flare/fiber/internal/sched/task.h"

namespace flare::internal {

class Group;

// Workers that queue for one std::mutex look blocked, but each thread added for them would only
// join the queue. This finds such convoys, and rations the work that forms them until they end.
// For the monitor's thread.
class ConvoyGuard {
 public:
  explicit ConvoyGuard(Group& group) : group_(group) {}

  // Says that a worker was seen waiting for a mutex.
  void Suspect() { suspected_ = true; }

  // Tightens or relaxes the limits by a step. Costs nothing unless there is a suspicion or a limit.
  void Review();

 private:
  // For each profile that has a convoy, how many workers it would need without it.
  std::map<TaskProfile*, int> FindConvoys();

  Group& group_;
  bool suspected_ = false;
  std::map<TaskProfile*, int> limits_;
};

}  // namespace flare::internal
