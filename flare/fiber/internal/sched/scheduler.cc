#include "flare/fiber/internal/sched/scheduler.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>
#include <vector>

#include "flare/base/logging.h"
#include "flare/fiber/internal/context/stack_allocator.h"
#include "flare/fiber/internal/monitor/monitor.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

constexpr int kSparesPerWorker = 16;
constexpr int kMinDefaultSpares = 256;
constexpr std::chrono::seconds kJoinTimeout{5};

std::atomic<Scheduler*> instance{nullptr};

std::vector<std::unique_ptr<Group>> MakeGroups(const Placement& placement,
                                               const SchedulerOptions& options) {
  const int count = static_cast<int>(placement.groups.size());
  int workers = 0;
  for (const GroupPlan& plan : placement.groups) workers += plan.workers;
  const int spares = options.max_spare_workers >= 0
                         ? options.max_spare_workers
                         : std::max(kMinDefaultSpares, kSparesPerWorker * workers);

  std::vector<std::unique_ptr<Group>> groups;
  groups.reserve(count);
  for (int i = 0; i < count; ++i) {
    const int share = spares / count + (i < spares % count);
    groups.push_back(std::make_unique<Group>(i, placement.groups[i], share, options));
  }
  // Each starts with the one after it, so that they do not all lean on the first.
  for (int i = 0; i < count; ++i) {
    for (int step = 1; step < count; ++step) {
      groups[i]->AddNeighbour(groups[(i + step) % count].get());
    }
  }
  return groups;
}

// Keeps it for ever, where a leak checker can see that.
void Abandon(std::shared_ptr<void> object) {
  static auto& abandoned = *new std::vector<std::shared_ptr<void>>;
  abandoned.push_back(std::move(object));
}

}  // namespace

struct Scheduler::Parts {
  Parts(const Placement& placement, SchedulerOptions given)
      : options(std::move(given)),
        groups(MakeGroups(placement, options)),
        monitor(groups, placement.usable_cpus, options) {}

  const SchedulerOptions options;
  const std::vector<std::unique_ptr<Group>> groups;
  Monitor monitor;
};

Scheduler::Scheduler(const Placement& placement, SchedulerOptions options)
    : usable_cpus_(placement.usable_cpus) {
  if (options.stack_bytes == 0) options.stack_bytes = ChooseStackBytes();
  parts_ = std::make_unique<Parts>(placement, std::move(options));
  FLARE_CHECK(instance.exchange(this) == nullptr, "a process has one flare::Runtime at a time");
  for (const auto& group : parts_->groups) {
    group->crew().Resize(group->crew().size());
    FLARE_CHECK(group->crew().active() > 0, "cannot start any thread for scheduling group {}",
                group->index());
  }
}

Scheduler::~Scheduler() {
  FLARE_CHECK(!Worker::Current(), "the runtime cannot be destroyed by one of its own fibers");
  for (const auto& group : parts_->groups) group->poller().ShutDown();
  for (const auto& group : parts_->groups) group->crew().Stop();
  const SteadyTime deadline = TimeAfter(kJoinTimeout);
  bool joined = true;
  for (const auto& group : parts_->groups) joined &= group->crew().Join(deadline);
  parts_->monitor.Stop();
  instance = nullptr;
  if (joined) return;
  FLARE_LOG_WARNING("Some fibers still run after {} s; leaving their threads behind.",
                    kJoinTimeout.count());
  Abandon(std::move(parts_));
}

Scheduler& Scheduler::Get() {
  Scheduler* scheduler = instance.load(std::memory_order_acquire);
  FLARE_CHECK(scheduler != nullptr, "no runtime: call flare::Start, or hold a flare::Runtime");
  return *scheduler;
}

size_t Scheduler::group_count() const { return parts_->groups.size(); }

Group& Scheduler::group(size_t index) const { return *parts_->groups[index]; }

Scheduler::Counters Scheduler::ReadCounters() const {
  Counters sum;
  sum.take_overs = parts_->monitor.take_overs();
  sum.monitor_looks = parts_->monitor.looks();
  for (const auto& group : parts_->groups) {
    const Crew& crew = group->crew();
    sum.workers += crew.size();
    sum.spare_workers += std::max(crew.active() - crew.size(), 0);
    sum.threads_started += crew.threads_started();
    for (const auto& worker : crew.workers()) {
      sum.stints += worker->counters().stints.Get();
      sum.queue_wait_ns += worker->counters().queue_wait_ns.Get();
      sum.steals += worker->counters().steals.Get();
      sum.sleeps += worker->counters().sleeps.Get();
    }
  }
  return sum;
}

}  // namespace flare::internal
