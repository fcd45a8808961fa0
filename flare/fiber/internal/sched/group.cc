#include "flare/fiber/internal/sched/group.h"

#include <chrono>

#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

// A task's memory is on its node, so it leaves only when waiting has cost more than that will.
constexpr std::chrono::microseconds kCrossNodeWait{500};

}  // namespace

Group::Group(int index, const GroupPlan& plan, int max_spares, const SchedulerOptions& options)
    : index_(index),
      plan_(plan),
      poller_(*this),
      idle_(poller_),
      timers_(poller_, plan.workers),
      fibers_(*this, options.stack_bytes),
      watchdog_(*this),
      rationing_(*this),
      crew_(*this, plan.workers, max_spares, options) {}

void Group::AddNeighbour(Group* other) {
  (other->plan_.node == plan_.node ? same_node_ : other_nodes_).push_back(other);
}

void Group::CallForHelp(SteadyTime now) {
  if (!has_shared_work() || idle_.WakeOne()) return;
  const SteadyTime oldest = oldest_task();
  if (oldest == kNever) return;
  if (Group* helper = FindHelper(now - oldest)) helper->idle_.WakeOne();
}

Group* Group::FindHelper(Duration waited) {
  if (idle_.size() > 0) return this;
  for (Group* other : same_node_) {
    if (other->idle_.size() > 0) return other;
  }
  if (waited < kCrossNodeWait) return nullptr;
  for (Group* other : other_nodes_) {
    if (other->idle_.size() > 0) return other;
  }
  return nullptr;
}

Task* Group::Steal(Worker& thief, SteadyTime now) {
  for (const auto& sibling : crew_.workers()) {
    if (sibling.get() == &thief || !sibling->ready().MoveSomeTo(thief.ready())) continue;
    if (Task* task = thief.ready().Pop()) return task;
  }
  for (Group* other : same_node_) {
    if (Task* task = other->Surrender(now, now)) return task;
  }
  for (Group* other : other_nodes_) {
    if (Task* task = other->Surrender(now - kCrossNodeWait, now)) return task;
  }
  return nullptr;
}

Task* Group::Surrender(SteadyTime queued_before, SteadyTime now) {
  TaskQueue& lane = fast_lane_.oldest() < slow_lane_.oldest() ? fast_lane_ : slow_lane_;
  if (lane.oldest() > queued_before) return nullptr;
  Task* task = lane.Pop();
  CallForHelp(now);  // The thief may have been the one wake-up under way.
  return task;
}

}  // namespace flare::internal
