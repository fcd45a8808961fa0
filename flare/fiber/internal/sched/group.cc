// A worker that runs out of work would read the lanes of every other group, whose calls would then
// have to fetch them back, and would take tasks for which a worker of their own is just waking. So
// it looks only at groups that *want help*. A group says so before it wakes a helper, and takes it
// back when one of its own workers runs out of work. That may undo a newer call for help, but the
// worker then finds that work before it sleeps, and calls again if it leaves any behind.
#include "flare/fiber/internal/sched/group.h"

#include <algorithm>
#include <chrono>

#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

// A task's memory is on its node, so it leaves only when waiting has cost more than that will.
constexpr std::chrono::microseconds kCrossNodeWait{500};
// A group may have hundreds of spare workers. One that is passed over gives its tasks to the fast
// lane at its next chores, or has them taken over.
constexpr size_t kMaxSiblingsRobbed = kDefaultGroupSize;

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
  SetWantsHelp(true);
  if (Group* helper = FindHelper(now - oldest)) helper->idle_.WakeOne();
}

void Group::OfferKeptBack() {
  if (!slow_lane_.keeps_back()) return;
  SetWantsHelp(true);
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
  SetWantsHelp(slow_lane_.keeps_back());
  const auto workers = crew_.workers();
  size_t next = thief.index();
  for (size_t left = std::min(workers.size(), kMaxSiblingsRobbed); left != 0; --left) {
    if (++next >= workers.size()) next = 0;
    const auto& sibling = workers[next];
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

void Group::SetWantsHelp(bool wanted) {
  if (wants_help_.load(std::memory_order_relaxed) != wanted) wants_help_.store(wanted);
}

Task* Group::Surrender(SteadyTime queued_before, Group& thief, SteadyTime now) {
  if (!wants_help_.load()) return nullptr;
  const SteadyTime oldest_fast = fast_lane_.oldest();
  Task* task = slow_lane_.Surrender(std::min(queued_before, oldest_fast), thief.slow_lane_);
  if (!task && oldest_fast <= queued_before) task = fast_lane_.Pop();
  if (!task) return nullptr;
  thief.tasks_taken_.fetch_add(1, std::memory_order_relaxed);
  CallForHelp(now);  // The thief may have been the one wake-up under way.
  OfferKeptBack();
  return task;
}

}  // namespace flare::internal
