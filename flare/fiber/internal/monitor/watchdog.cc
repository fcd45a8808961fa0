#include "flare/fiber/internal/monitor/watchdog.h"

#include <algorithm>

#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

// Calls count as coming alone from when a score reaches its top until it is back at zero. Each that
// is alone adds one, so at most one in nine may not be.
constexpr int kMaxSolitude = 32;
constexpr int kCrowdPenalty = 8;

}  // namespace

Watchdog::Watchdog(Group& group, Duration stall)
    : group_(group), patrol_period_(stall > Duration() ? stall / 2 : Duration::max()) {}

// A timer that is left to run out calls the monitor once for nothing, so that must be rare.
bool Watchdog::Feed(SteadyTime now, bool slow_task, bool alone) {
  alone &= !slow_task;
  NoteTraffic(alone);
  if (!alone || !calls_come_alone_.load(std::memory_order_relaxed) || group_.idle().size() == 0) {
    Push(now, slow_task);
    return true;
  }
  if (review_at_.load() - now > patrol_period_) ReviewNoLaterThan(now + patrol_period_);
  return false;
}

void Watchdog::Push(SteadyTime now, bool slow_task) {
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
  if (needs_review) review_at_ = std::min(review_at_.load(), now + kReviewPeriod);
  Set(std::min(deadline, review_at_.load()));
}

void Watchdog::EndUnwatchedStints() {
  if (is_off()) ReviewNoLaterThan(TimeAfter(kTimeout));
}

void Watchdog::ReviewNoLaterThan(SteadyTime time) {
  const SpinGuard guard(lock_);
  review_at_ = std::min(review_at_.load(), time);
  Set(std::min(deadline_, time));
}

void Watchdog::Bark() {
  const SpinGuard guard(lock_);
  barked_at_ = ReadSteadyClock();
  review_at_ = std::min(review_at_.load(), barked_at_);
  Set(std::min(deadline_, review_at_.load()));
}

void Watchdog::Disarm() {
  if (is_off()) return;
  const SpinGuard guard(lock_);
  // A worker that wakes leaves the idle set and then reads feed_at_, so one of us sees the other.
  const SteadyTime feed_at = feed_at_.exchange({});
  if (group_.idle().size() == group_.crew().active()) {
    Set(review_at_);
  } else {
    feed_at_ = feed_at;
  }
}

// A lost update only delays the verdict.
void Watchdog::NoteTraffic(bool alone) {
  const int before = solitude_.load(std::memory_order_relaxed);
  const int after = std::clamp(alone ? before + 1 : before - kCrowdPenalty, 0, kMaxSolitude);
  if (after == before) return;
  solitude_.store(after, std::memory_order_relaxed);
  if (after != 0 && after != kMaxSolitude) return;
  if (calls_come_alone_.exchange(alone) != alone) group_.crew().WantLookout(alone);
}

void Watchdog::Rearm(SteadyTime now, SteadyTime look_at, SteadyTime review_at) {
  const SpinGuard guard(lock_);
  if (barked_at_ >= now) review_at = barked_at_;
  review_at_ = review_at;  // Before the idle set is read, as an unwatched stint does the reverse.
  if (!hungry(now)) {
    look_at = std::min(look_at, feed_at_.load() + kStuckAfter);
  } else {
    // A worker may have been preempted between feeding and its stint, which the look then missed.
    // As in Disarm, one that is idle now will find the watchdog hungry, whatever its clock says.
    feed_at_ = SteadyTime();
    if (group_.idle().size() != group_.crew().active()) {
      review_at_ = std::min(review_at, now + kReviewPeriod);
    }
  }
  deadline_ = std::min(look_at, review_at_.load());
  timer_.Set(deadline_);
}

void Watchdog::Set(SteadyTime deadline) {
  if (deadline != deadline_) timer_.Set(deadline_ = deadline);
}

}  // namespace flare::internal
