#include "flare/fiber/internal/monitor/spare_policy.h"

#include <algorithm>
#include <chrono>

namespace flare::internal {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kStandbyTime{1000};
// A burst of short blocks is over before the monitor could act, so its threads must be there.
constexpr int kBurstWorkers = 4;
// Counts are samples, so each holds for a few reviews. That is what keeps the result steady.
constexpr milliseconds kBlockedHold{12};
constexpr milliseconds kShortBlockHold{100};
constexpr milliseconds kShrinkPeriod{20};

constexpr double kBusyEnough = 0.95;  // Of the CPUs.
// How many threads may be runnable. The kernel's timer slack wakes sleepers in bunches, so it takes
// a dozen to keep a CPU fed; CPUs that the group does not get, as others have them, count for less.
// So do those where few threads sleep: there, more threads would only take CPU time from others.
constexpr double kCrowdPerCpuUsed = 16;
constexpr double kCrowdPerSleeper = 2;
constexpr double kCrowdPerCpu = 6;
// Wider than one step, so a step never calls for its own undoing.
constexpr double kOvercrowded = 2;
// Near the goal a single reading is mostly noise. Growing on each low one would ratchet up to a
// crowd, in which the kernel keeps a worker that has just read a burst waiting for tens of ms.
constexpr int kReviewsToGrow = 2;
constexpr double kNearGoal = 0.7;           // Of the CPUs.
constexpr milliseconds kNearGoalHold{100};  // Outlasts a stall of the whole process.

// 1 where more threads would only wait for a CPU.
double Crowding(const SparePolicy::Load& load, double cpus, int threads) {
  const double bunched =
      std::min(kCrowdPerCpuUsed * load.running, kCrowdPerSleeper * (threads - load.runnable));
  return load.runnable / std::max(kCrowdPerCpu * cpus, bunched);
}

// The further from the goal, the larger.
int GrowthStep(int threads, double runnable_per_cpu, bool near_goal) {
  if (near_goal) return (threads + 5) / 6;
  return runnable_per_cpu < 0.5 ? threads : (threads + 3) / 4;
}

}  // namespace

int SparePolicy::Decide(SteadyTime now, const Observation& seen) {
  if (seen.blocked >= blocked_ || now >= blocked_until_) {
    blocked_ = seen.blocked;
    blocked_until_ = now + kBlockedHold;
  }
  if (seen.short_block) short_blocks_until_ = now + kShortBlockHold;
  if (seen.habit) habit_until_ = now + kStandbyTime;
  if (seen.blocked > 0 || seen.short_block) alert_until_ = now + kStandbyTime;
  if (seen.blocked > 0 || seen.computing >= planned_) standby_until_ = now + kStandbyTime;
  AdjustExtra(now, seen);
  return std::min(planned_ + blocked_ + ForShortBlocks(now) + (now < standby_until_), max_threads_);
}

// Threads that only wait for a burst must not make threads scarce.
int SparePolicy::ForShortBlocks(SteadyTime now) const {
  if (now >= habit_until_) return extra_;
  return std::max(extra_, std::min(kBurstWorkers, plenty() - planned_ - blocked_ - 1));
}

void SparePolicy::AdjustExtra(SteadyTime now, const Observation& seen) {
  const bool blocking = now < short_blocks_until_;
  const int threads = planned_ + ForShortBlocks(now);
  const double crowding = seen.load ? Crowding(*seen.load, cpus_, threads) : 0;
  if (!blocking || crowding > kOvercrowded || seen.idle > std::max(1, extra_ / 4)) {
    if (now < shrink_at_) return;
    extra_ -= (extra_ + 7) / 8;
    shrink_at_ = now + kShrinkPeriod;
    return;
  }
  if (!seen.load) return;
  shrink_at_ = now + kShrinkPeriod;
  const auto [running, runnable] = *seen.load;
  if (running >= kNearGoal * cpus_ || runnable >= kCrowdPerCpu * cpus_) {
    near_goal_until_ = now + kNearGoalHold;
  }
  const bool hungry =
      seen.backlog && seen.idle == 0 && running < kBusyEnough * cpus_ && crowding < 1;
  hungry_reviews_ = hungry ? hungry_reviews_ + 1 : 0;
  const bool near = near_goal(now);
  if (hungry_reviews_ < (near ? kReviewsToGrow : 1)) return;
  hungry_reviews_ = 0;
  extra_ = std::min(threads + GrowthStep(threads, runnable / cpus_, near), max_threads_) - planned_;
}

}  // namespace flare::internal
