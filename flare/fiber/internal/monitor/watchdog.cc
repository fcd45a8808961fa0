#include "flare/fiber/internal/monitor/watchdog.h"

#include <algorithm>

#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {

void Watchdog::Feed(SteadyTime now, bool slow_task) {
  const SpinGuard guard(lock_);
  if (!hungry(now)) return;
  feed_at_ = now + kFeedPeriod;

  bool needs_review = slow_task;
  SteadyTime deadline = now + (slow_task ? kSlowTimeout : kTimeout);
  for (const auto& worker : group_.crew().workers()) {
    const Worker::Stint stint = worker->stint();
    if (!stint) continue;
    needs_review |= now - stint.since() >= kStuckAfter;
    // A slow task's worker shared its work before it began.
    if (stint.fast() && !worker->taken_over(stint)) {
      deadline = std::min(deadline, stint.since() + kTimeout + kStuckAfter);
    }
  }
  if (needs_review) review_at_ = std::min(review_at_, now + kReviewPeriod);
  Set(std::min(deadline, review_at_));
}

void Watchdog::Bark() {
  const SpinGuard guard(lock_);
  barked_at_ = ReadSteadyClock();
  review_at_ = std::min(review_at_, barked_at_);
  Set(std::min(deadline_, review_at_));
}

void Watchdog::Disarm() {
  const SpinGuard guard(lock_);
  if (deadline_ == kNever) return;
  // A worker that wakes leaves the idle set and then reads feed_at_, so one of us sees the other.
  const SteadyTime feed_at = feed_at_.exchange({});
  if (group_.idle().size() == group_.crew().active()) {
    Set(review_at_);
  } else {
    feed_at_ = feed_at;
  }
}

void Watchdog::Rearm(SteadyTime now, SteadyTime look_at, SteadyTime review_at) {
  const SpinGuard guard(lock_);
  if (!hungry(now)) {
    look_at = std::min(look_at, feed_at_.load() + kStuckAfter);
  } else {
    // A worker may have been preempted between feeding and its stint, which the look then missed.
    // As in Disarm, one that is idle now will find the watchdog hungry, whatever its clock says.
    feed_at_ = SteadyTime();
    if (group_.idle().size() != group_.crew().active()) {
      review_at = std::min(review_at, now + kReviewPeriod);
    }
  }
  review_at_ = barked_at_ >= now ? barked_at_ : review_at;
  deadline_ = std::min(look_at, review_at_);
  timer_.Set(deadline_);
}

void Watchdog::Set(SteadyTime deadline) {
  if (deadline != deadline_) timer_.Set(deadline_ = deadline);
}

}  // namespace flare::internal
