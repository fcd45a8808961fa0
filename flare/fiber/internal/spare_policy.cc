#include "flare/fiber/internal/spare_policy.h"

#include <algorithm>
#include <chrono>

namespace flare::internal {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kStandbyTime{1000};
// Counts are samples, so each holds for a few reviews. That is what keeps the result steady.
constexpr milliseconds kBlockedHold{12};
constexpr milliseconds kShortBlockHold{50};
constexpr milliseconds kShrinkPeriod{20};

constexpr double kBusyEnough = 0.95;  // Of the CPUs.
// Runnable threads for each CPU. Sleepers wake at random, so it takes a few to keep a CPU fed. The
// gap between the two is wider than one step, so a step never calls for its own undoing.
constexpr double kGrowBelow = 6;
constexpr double kShrinkAbove = 14;
// Near the goal a single reading is mostly noise. Growing on each low one would ratchet up to a
// crowd, in which the kernel keeps a worker that has just read a burst waiting for tens of ms.
constexpr int kReviewsToGrow = 2;

}  // namespace

int SparePolicy::Decide(SteadyTime now, const Observation& seen) {
  if (seen.blocked >= blocked_ || now >= blocked_until_) {
    blocked_ = seen.blocked;
    blocked_until_ = now + kBlockedHold;
  }
  if (seen.short_block) short_blocks_until_ = now + kShortBlockHold;
  if (seen.blocked > 0 || seen.short_block) alert_until_ = now + kStandbyTime;
  if (seen.blocked > 0 || seen.computing >= planned_) standby_until_ = now + kStandbyTime;
  AdjustExtra(now, seen);
  return std::min(planned_ + blocked_ + extra_ + (now < standby_until_), max_threads_);
}

void SparePolicy::AdjustExtra(SteadyTime now, const Observation& seen) {
  const bool blocking = now < short_blocks_until_;
  const bool crowded = seen.load && seen.load->runnable > kShrinkAbove * cpus_;
  if (!blocking || crowded || seen.idle > std::max(1, extra_ / 4)) {
    if (now < shrink_at_) return;
    extra_ -= (extra_ + 7) / 8;
    shrink_at_ = now + kShrinkPeriod;
    return;
  }
  if (!seen.load) return;
  shrink_at_ = now + kShrinkPeriod;
  const bool hungry = seen.backlog && seen.idle == 0 && seen.load->running < kBusyEnough * cpus_ &&
                      seen.load->runnable < kGrowBelow * cpus_;
  hungry_reviews_ = hungry ? hungry_reviews_ + 1 : 0;
  // Far from the goal, in long strides and at once.
  const bool far = seen.load->runnable < cpus_ / 2;
  if (hungry_reviews_ < (far ? 1 : kReviewsToGrow)) return;
  hungry_reviews_ = 0;
  const int threads = planned_ + extra_;
  extra_ = std::min(extra_ + (far ? threads : (threads + 3) / 4), max_threads_ - planned_);
}

}  // namespace flare::internal
