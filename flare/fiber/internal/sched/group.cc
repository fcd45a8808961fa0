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
      watchdog_(*this, options.stall_report_threshold),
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

void Group::OfferKeptBack() {
  if (!slow_lane_.keeps_back()) return;
  for (const auto* neighbours : {&same_node_, &other_nodes_}) {
    for (Group* other : *neighbours) {
      if (slow_lane_.KeepsWorkFor(other->slow_lane_) && other->idle_.WakeOne()) return;
    }
  }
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
    if (Task* task = other->Surrender(now, *this, now)) return task;
  }
  for (Group* other : other_nodes_) {
    if (Task* task = other->Surrender(now - kCrossNodeWait, *this, now)) return task;
  }
  return nullptr;
}

Task* Group::Surrender(SteadyTime queued_before, const Group& thief, SteadyTime now) {
  const SteadyTime oldest_fast = fast_lane_.oldest();
  Task* task = slow_lane_.Surrender(std::min(queued_before, oldest_fast), thief.slow_lane_);
  if (!task && oldest_fast <= queued_before) task = fast_lane_.Pop();
  if (!task) return nullptr;
  CallForHelp(now);  // The thief may have been the one wake-up under way.
  OfferKeptBack();
  return task;
}

}  // namespace flare::internal
