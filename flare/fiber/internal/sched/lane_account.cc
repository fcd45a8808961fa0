#include "flare/fiber/internal/sched/lane_account.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace flare::internal {
namespace {

constexpr int kMinAllowanceForPlaces = 4;
constexpr int kQuickRetries = 8;
constexpr std::chrono::milliseconds kSlowRetryPeriod{100};

}  // namespace

// Of the allowance. Whatever can take many threads at once, and may be wrong, stays within it.
bool LaneAccount::InLowerHalf() const {
  return held < limit.threads_for_leaders - limit.allowance() / 2;
}

bool LaneAccount::HasRoomForLeaders() const {
  const bool all = draining() || limit.allowance() < kMinAllowanceForPlaces;
  return all ? held < limit.threads_for_leaders : InLowerHalf();
}

TaskList* LaneAccount::AdmittedWhileClosed() {
  if (held >= limit.threads_for_leaders) return nullptr;
  return places.OldestAdmitted(HasRoomForLeaders() ? &leaders : nullptr, InLowerHalf());
}

TaskList& LaneAccount::QueueWhileClosed(const Task& task, TaskList& ordinary) {
  const bool ahead = task.step() > limit.crowd_step;
  if (limit.allowance() < kMinAllowanceForPlaces) return ahead ? leaders : ordinary;
  if (draining() ? task.leads_in_drain() >= drain_began_at : ahead && HasRoomForLeaders())
    return leaders;
  if (task.step() == 0) return ordinary;  // A call that has yet to begin holds nothing.

  // A loop may wait at one place before it takes a connection and after, so the step counts too.
  const uintptr_t place = task.place() == Task::kUnknownPlace ? task.place() : task.place() ^ ahead;
  TaskList* placed = places.QueueAt(place, limit.allowance());
  return placed ? *placed : ordinary;
}

void LaneAccount::SetLimit(const LaneLimit& next) {
  limit = next;
  if (!draining() || held < limit.threads / 2) EndDrain();
}

void LaneAccount::NoteStill(SteadyTime now) {
  const bool leaders_move = std::exchange(led, false);
  if (!draining()) {
    if (!closed()) return;
    // Leaders that have no room may still find some at their places.
    if (!HasRoomForLeaders()) unswept.Prepend(leaders.CutAll());
    if (!places.HasTasks()) return;
    drain_began_at = now;
    open_below = INT_MIN;
    releases_to_drain = std::max(held / 2, 1);
    vain_retries = 0;
  }
  places.JudgeLastRetry(leaders_move);
  if (leaders_move) {
    vain_retries = 0;
  } else if (held < limit.threads) {
    EndDrain();
  } else if (MayRetry(now) && places.Retry()) {
    ++vain_retries;
    retried_at = now;
  }
}

// While the holders are in a long query, retries only waste threads. Some must be left for them.
bool LaneAccount::MayRetry(SteadyTime now) const {
  if (vain_retries == 0) return true;
  if (held >= limit.threads_for_leaders - limit.allowance() / 8) return false;
  return vain_retries < kQuickRetries || now >= retried_at + kSlowRetryPeriod;
}

void LaneAccount::NoteRelease(Place* place) {
  places.Release(place, limit.allowance() / 2);
  // A drain must end even if its calls never do, or they would keep the threads for ever.
  if (!place && draining() && --releases_to_drain == 0) EndDrain();
}

void LaneAccount::EndDrain() {
  drain_began_at = kNever;
  open_below = limit.threads;
  places.ForgetRetries();
}

}  // namespace flare::internal
