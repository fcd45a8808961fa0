#include "flare/fiber/internal/sched/scheduler.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "flare/base/internal/abandon.h"
#include "flare/base/internal/forked.h"
#include "flare/base/internal/log/child_log.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/context/stack_allocator.h"
#include "flare/fiber/internal/context/stack_directory.h"
#include "flare/fiber/internal/monitor/monitor.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

constexpr int kSparesPerWorker = 32;
constexpr int kMinDefaultSpares = 512;
// From the start of the end: when workers no longer run what is ready, and when they are given up.
constexpr std::chrono::seconds kRestTimeout{2};
constexpr std::chrono::seconds kJoinTimeout{5};
constexpr std::chrono::seconds kStewardTimeout{1};  // After that, as it serves until then.
constexpr std::chrono::microseconds kRestPollPeriod{100};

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

bool IsAtRest(Group& group) {
  return !group.has_shared_work() && group.idle().size() == group.crew().active();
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

Scheduler::Scheduler(const Placement& placement, SchedulerOptions options) {
  FLARE_CHECK(!InForkedChild(), "{}", WhyNoRuntime());
  const RuntimePhase phase = GetRuntimePhase();
  FLARE_CHECK(phase == RuntimePhase::kNotBegun || phase == RuntimePhase::kEnded,
              "a process has one flare::Runtime at a time");
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, AfterForkInChild);
  PrepareChildLog();

  if (options.stack_bytes == 0) options.stack_bytes = ChooseStackBytes();
  parts_ = std::make_shared<Parts>(placement, std::move(options));
  instance = this;
  SetRuntimePhase(RuntimePhase::kRunning);
  for (const auto& group : parts_->groups) {
    group->crew().Recruit(group->crew().size());
    group->crew().Activate(group->crew().size());
    FLARE_CHECK(group->crew().active() > 0, "cannot start any thread for scheduling group {}",
                group->index());
  }
}

Scheduler::Scheduler(std::shared_ptr<Parts> left_behind) : parts_(std::move(left_behind)) {}

Scheduler::~Scheduler() {
  if (InForkedChild()) {
    Abandon(std::move(parts_));
    return;
  }
  FLARE_CHECK(!Worker::Current(), "the runtime cannot be destroyed by one of its own fibers");
  const auto& groups = parts_->groups;
  const SteadyTime began = ReadSteadyClock();
  SetRuntimePhase(RuntimePhase::kStopping);
  for (const auto& group : groups) group->poller().ShutDown();
  const bool rested = AwaitRest(began + kRestTimeout);
  for (const auto& group : groups) group->crew().Stop();
  bool joined = true;
  for (const auto& group : groups) joined &= group->crew().Join(began + kJoinTimeout);
  joined &= parts_->monitor.Stop(TimeAfter(kStewardTimeout));

  if (!joined || (!rested && RuntimeHold::AnyOnPlainThreads())) {
    FLARE_LOG_WARNING("Some fibers or calls still run; leaving their threads behind.");
    LeaveThreadsBehind();
  } else {
    instance = nullptr;
    // Whatever a fiber waits for may yet wake it, and its timer is on its stack.
    const auto has_fibers = [](const auto& group) { return group->fibers().has_lent(); };
    if (!rested || std::ranges::any_of(groups, has_fibers)) {
      StackListing::ShowToLeakChecker();
      Abandon(std::move(parts_));
    }
  }
  SetRuntimePhase(RuntimePhase::kEnded);
}

// Those threads may still ask for the scheduler, so a stand-in takes its place.
void Scheduler::LeaveThreadsBehind() {
  const std::shared_ptr<Scheduler> stand_in(new Scheduler(parts_));
  instance = stand_in.get();
  Abandon(stand_in);
}

// One group may hand work to another that was just found at rest. That one then has the work, or is
// busy, or has counted a stint or a sleep: so two rounds that agree prove that all were at rest.
bool Scheduler::AwaitRest(SteadyTime deadline) const {
  for (std::optional<uint64_t> progress; ReadSteadyClock() < deadline;) {
    const auto at_rest = [](const auto& group) { return IsAtRest(*group); };
    if (!RuntimeHold::AnyOnPlainThreads() && std::ranges::all_of(parts_->groups, at_rest)) {
      const Counters counters = ReadCounters();
      const uint64_t now = counters.stints + counters.sleeps;
      if (std::exchange(progress, now) == now) return true;
    }
    std::this_thread::sleep_for(kRestPollPeriod);
  }
  return false;
}

void Scheduler::AfterForkInChild() {
  const Scheduler* const scheduler = instance;
  if (!scheduler || GetRuntimePhase() == RuntimePhase::kEnded) return;  // It may start its own.
  const int error = errno;
  forked_from_runtime = true;
  SetRuntimePhase(RuntimePhase::kEnded);
  instance = nullptr;
  BecomePlainThread();
  if (const UniqueFd inert{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)}) {
    for (const auto& group : scheduler->parts_->groups) group->poller().Disown(inert.get());
  }
  errno = error;
}

Scheduler& Scheduler::Get() {
  Scheduler* scheduler = instance.load(std::memory_order_acquire);
  FLARE_CHECK(scheduler != nullptr, "{}", WhyNoRuntime());
  return *scheduler;
}

double Scheduler::usable_cpus() const { return parts_->monitor.usable_cpus(); }

size_t Scheduler::stack_bytes() const { return parts_->options.stack_bytes; }

size_t Scheduler::group_count() const { return parts_->groups.size(); }

Group& Scheduler::group(size_t index) const { return *parts_->groups[index]; }

Scheduler::Counters Scheduler::ReadCounters() const {
  Counters sum;
  sum.take_overs = parts_->monitor.take_overs();
  sum.monitor_looks = parts_->monitor.looks();
  for (const auto& group : parts_->groups) {
    const Crew& crew = group->crew();
    sum.workers += crew.size();
    sum.spare_workers += crew.spares();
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
