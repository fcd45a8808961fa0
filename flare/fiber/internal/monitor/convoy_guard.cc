#include "flare/fiber/internal/monitor/convoy_guard.h"

#include <algorithm>
#include <utility>

#include "flare/fiber/internal/monitor/thread_probe.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

constexpr int kConvoy = 3;       // Waiters on one mutex. Fewer are ordinary contention.
constexpr int kMaxSampled = 12;  // Workers of one profile; each costs the monitor about 15 us.

}  // namespace

void ConvoyGuard::Review() {
  if (!std::exchange(suspected_, false) && limits_.empty()) return;
  Rationing& rationing = group_.rationing();
  const std::map<TaskProfile*, int> convoys = FindConvoys();
  for (auto& [profile, limit] : limits_) {
    if (convoys.contains(profile)) continue;
    const bool binds = rationing.HasWaiting(profile) && limit < group_.crew().max_size();
    limit = binds ? limit + (limit + 3) / 4 : Rationing::kNoLimit;
  }
  for (const auto& [profile, needed] : convoys) {
    limits_[profile] = std::max(needed, group_.crew().size());
  }
  for (const auto& [profile, limit] : limits_) rationing.SetLimit(profile, limit);
  std::erase_if(limits_, [](const auto& entry) { return entry.second == Rationing::kNoLimit; });
}

std::map<TaskProfile*, int> ConvoyGuard::FindConvoys() {
  struct Census {
    int workers = 0;
    int longest = 0;
    std::map<uintptr_t, int> waiters;
  };
  std::map<TaskProfile*, Census> censuses;
  for (const auto& worker : group_.crew().workers()) {
    TaskProfile* profile = worker->profile();
    if (!profile) continue;
    Census& census = censuses[profile];
    if (++census.workers > kMaxSampled) continue;
    if (const auto mutex = MutexAwaitedBy(worker->thread_id())) {
      census.longest = std::max(census.longest, ++census.waiters[*mutex]);
    }
  }
  std::map<TaskProfile*, int> convoys;
  for (const auto& [profile, census] : censuses) {
    if (census.longest < kConvoy) continue;
    // By steps, as a lock holder's preemption makes a convoy that is gone a moment later.
    convoys[profile] = census.workers - std::min(census.longest - kConvoy, census.workers / 4);
  }
  return convoys;
}

}  // namespace flare::internal
