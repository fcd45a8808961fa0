#include "flare/fiber/internal/sched/lane_account.h"

#include <algorithm>
#include <utility>

namespace flare::internal {
namespace {

constexpr int kMinAllowanceForPlaces = 4;

}  // namespace

// Leaders by their step may only fall asleep, so half of the allowance is kept for places.
bool LaneAccount::HasRoomForLeaders() const {
  const bool all = draining() || limit.allowance() < kMinAllowanceForPlaces;
  return held < limit.threads_for_leaders - (all ? 0 : limit.allowance() / 2);
}

TaskList* LaneAccount::AdmittedWhileClosed() {
  if (held >= limit.threads_for_leaders) return nullptr;
  return places.OldestAdmitted(HasRoomForLeaders() ? &leaders : nullptr);
}

TaskList& LaneAccount::QueueWhileClosed(const Task& task, TaskList& ordinary) {
  const bool ahead = task.step() > limit.crowd_step;
  if (limit.allowance() < kMinAllowanceForPlaces) return ahead ? leaders : ordinary;
  if (draining() ? task.ran_at() >= drain_began_at : ahead && HasRoomForLeaders()) return leaders;
  if (task.step() == 0) return ordinary;  // A call that has yet to begin holds nothing.

  // In a loop, only the step tells holders from the rest.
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
    // During a long query no retry helps, and the holders must still find room after it.
    retries_left = std::max((limit.threads_for_leaders - held) / 2, 1);
  }
  places.JudgeLastRetry(leaders_move);
  if (leaders_move) {
    retries_left = std::max(retries_left, 1);
    return;
  }
  if (held < limit.threads) return EndDrain();
  if (retries_left > 0 && places.Retry()) --retries_left;
}

// Calls that never end would otherwise keep the threads among themselves.
void LaneAccount::NoteRelease() {
  if (draining() && --releases_to_drain == 0) EndDrain();
}

void LaneAccount::EndDrain() {
  drain_began_at = kNever;
  open_below = limit.threads;
  places.ForgetRetries();
}

}  // namespace flare::internal
