#include "flare/fiber/internal/monitor/rationing.h"

#include <algorithm>
#include <chrono>

#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

// A profile may hold this many threads for each that stays free. So the first one to hang gets four
// fifths of them, the second four fifths of the rest, and some are left for everything else.
constexpr int kHeldPerFreeThread = 4;
// Of one profile. Far below a server's limit on calls, which a hung method must not use up.
constexpr size_t kMaxWaiting = 8192;
constexpr std::chrono::milliseconds kSweepPeriod{20};  // A sweep of that many takes about 0.3 ms.

}  // namespace

bool Rationing::Admit(Task* task, Worker& worker) {
  TaskProfile* profile = task->profile();
  std::unique_lock lock(mutex_);
  const auto found = rations_.find(profile);
  if (RoomFor(profile, found == rations_.end() ? kNoLimit : found->second.limit) > 0) {
    worker.Claim(profile);
    return true;
  }
  if (found != rations_.end() && found->second.waiting.size() >= kMaxWaiting) {
    lock.unlock();
    if (task->GiveUp()) return false;
    lock.lock();
  }
  rations_[profile].waiting.Push(task, TaskQueue::QueuedAt(*task));
  Update();
  return false;
}

void Rationing::PassOn(TaskProfile* profile, Worker& worker) {
  const std::lock_guard lock(mutex_);
  const auto found = rations_.find(profile);
  if (found == rations_.end() || RoomFor(profile, found->second.limit) <= 0) return;
  if (Task* task = found->second.waiting.Pop()) {
    worker.ready().Push(task, TaskQueue::QueuedAt(*task));
  }
}

void Rationing::SetScarce(bool scarce) {
  const std::lock_guard lock(mutex_);
  scarce_ = scarce;
  Update();
}

void Rationing::SetLimit(TaskProfile* profile, int limit) {
  const std::lock_guard lock(mutex_);
  rations_[profile].limit = limit;
  Update();
}

bool Rationing::HasWaiting(TaskProfile* profile) {
  const std::lock_guard lock(mutex_);
  const auto found = rations_.find(profile);
  return found != rations_.end() && !found->second.waiting.empty();
}

void Rationing::Review() {
  const std::lock_guard lock(mutex_);
  const SteadyTime now = ReadSteadyClock();
  const bool sweep = now >= next_sweep_;
  if (sweep) next_sweep_ = now + kSweepPeriod;
  for (auto& [profile, ration] : rations_) {
    if (sweep) ReleaseExpired(ration.waiting, now);
    for (int room = RoomFor(profile, ration.limit); room > 0 && !ration.waiting.empty(); --room) {
      Task* task = ration.waiting.Pop();
      group_.slow_lane().Push(task, TaskQueue::QueuedAt(*task));
    }
  }
  std::erase_if(rations_, [](const auto& entry) {
    return entry.second.limit == kNoLimit && entry.second.waiting.empty();
  });
  Update();
}

// Only as many as can be calls: tasks that cannot give up may be far more.
void Rationing::ReleaseExpired(TaskQueue& waiting, SteadyTime now) {
  TaskQueue kept;
  for (size_t i = 0; i < kMaxWaiting && !waiting.empty(); ++i) {
    Task* task = waiting.Pop();
    (task->Expired(now) ? group_.fast_lane() : kept).Push(task, TaskQueue::QueuedAt(*task));
  }
  waiting.MoveAllTo(kept);
  kept.MoveAllTo(waiting);
}

int Rationing::RoomFor(TaskProfile* profile, int limit) const {
  int same = 0;
  int others = 0;
  for (const auto& worker : group_.crew().workers()) {
    const TaskProfile* claimed = worker->profile();
    same += claimed == profile;
    others += claimed && claimed != profile;
  }
  if (scarce_) {
    const int available = group_.crew().max_size() - others;
    limit = std::min(limit, available * kHeldPerFreeThread / (kHeldPerFreeThread + 1));
  }
  return std::max(limit, 1) - same;
}

void Rationing::Update() { in_force_ = scarce_ || !rations_.empty(); }

}  // namespace flare::internal
