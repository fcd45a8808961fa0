#pragma once

#include <algorithm>
#include <optional>

#include "flare/base/chrono.h"

namespace flare::internal {

// Decides how many threads a group should have. It reads no clock and touches no thread.
//
//   threads = planned + blocked + max(extra, burst) + standby
//
// `blocked` replaces each worker that is known to sleep in one long call. Blocks too short to be
// seen one by one show as CPUs that are unused although work waits, and `extra` grows until they
// are used. The others wait in the epoll set, so that the next block delays nobody: a few for a
// `burst` while calls block as a rule, and one on `standby` while a long block is recent.
class SparePolicy {
 public:
  // Averages since the last review, in CPUs, over the workers that are not in a long block.
  struct Load {
    double running = 0;
    double runnable = 0;  // Running, or waiting for a CPU.
  };

  struct Observation {
    int blocked = 0;
    int computing = 0;  // Workers that have spent milliseconds of CPU time in one call.
    int idle = 0;
    bool backlog = false;      // Tasks wait for a worker.
    bool short_block = false;  // A worker was caught asleep in a call that is not a long block.
    bool habit = false;        // Handlers block as a rule. See SleepTally.
    std::optional<Load> load;  // Only at reviews, and only if it could be measured.
  };

  // `cpus` is what the group can expect to get, which may be less than `planned`.
  SparePolicy(int planned, int max_threads, double cpus)
      : planned_(planned), max_threads_(max_threads), cpus_(cpus) {}

  int Decide(SteadyTime now, const Observation& seen);

  // With more threads than this, the group is running out of them.
  int plenty() const { return std::max(planned_, max_threads_ * 3 / 4); }

  int extra() const { return extra_; }
  // Whether any handler has blocked lately.
  bool alert(SteadyTime now) const { return now < alert_until_; }
  // Whether short blocks have lately kept the CPUs well used. Reviews should then be further apart:
  // they cost CPU time, and only a longer reading tells the last tenth from noise.
  bool near_goal(SteadyTime now) const { return extra_ > 0 && now < near_goal_until_; }

 private:
  void AdjustExtra(SteadyTime now, const Observation& seen);
  int ForShortBlocks(SteadyTime now) const;

  const int planned_;
  const int max_threads_;
  const double cpus_;

  int blocked_ = 0;
  int extra_ = 0;
  int hungry_reviews_ = 0;    // Reviews in a row that have called for more threads.
  SteadyTime blocked_until_;  // Until when `blocked_` holds, should fewer be seen.
  SteadyTime short_blocks_until_;
  SteadyTime near_goal_until_;
  SteadyTime shrink_at_;
  SteadyTime standby_until_;
  SteadyTime habit_until_;
  SteadyTime alert_until_;
};

}  // namespace flare::internal
