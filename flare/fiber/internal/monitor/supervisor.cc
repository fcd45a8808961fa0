#include "flare/fiber/internal/monitor/supervisor.h"

#include <algorithm>
#include <chrono>

#include "flare/fiber/internal/monitor/thread_probe.h"
#include "flare/fiber/internal/sched/group.h"

namespace flare::internal {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kCalmReviewPeriod{16};  // While nothing has blocked lately.
constexpr milliseconds kLongComputation{2};
// Among short blocks, many stints pass Watchdog::kStuckAfter and end before a thread could help.
constexpr milliseconds kLongBlockAmongShort{1};
constexpr int kProbesPerLook = 12;  // About 10 us each.
constexpr int kSamplesPerReview = 3;

}  // namespace

Supervisor::Supervisor(Group& group, double cpus, const SchedulerOptions& options)
    : group_(group),
      options_(options),
      policy_(group.crew().size(), group.crew().max_size(), cpus),
      convoys_(group),
      watches_(group.crew().max_size()) {}

bool Supervisor::Look() {
  now_ = ReadSteadyClock();
  Crew& crew = group_.crew();
  const uint64_t take_overs_before = take_overs();
  probes_left_ = crew.can_grow() ? kProbesPerLook : 0;

  SparePolicy::Observation seen;
  SteadyTime look_at = kNever;
  for (const auto& worker : crew.workers()) look_at = std::min(look_at, Examine(*worker, &seen));
  seen.idle = group_.idle().size();
  seen.backlog = group_.oldest_task() != kNever;
  seen.habit = group_.sleeps().TakeVerdict();
  if (crew.can_grow() && now_ >= reviewed_at_ + ReviewPeriod()) Review(&seen);

  const int threads = policy_.Decide(now_, seen);
  group_.rationing().SetScarce(std::max(threads, crew.active()) > policy_.plenty());
  crew.Resize(threads);
  FlushAbandonedOutput();
  group_.CallForHelp(now_);
  // A helper from another group may miss the call, or be too far away to answer it yet.
  if (seen.backlog && seen.idle == 0 && group_.FindHelper(Duration::max())) {
    look_at = std::min(look_at, now_ + Watchdog::kTimeout);
  }
  group_.watchdog().Rearm(now_, look_at, NextReview());
  return take_overs() != take_overs_before || policy_.alert(now_);
}

SteadyTime Supervisor::Examine(Worker& worker, SparePolicy::Observation* seen) {
  const Worker::Stint stint = worker.stint();
  Watch& watch = watches_[worker.index()];
  if (watch.stint != stint) {
    watch = {};
    watch.stint = stint;
  }
  if (!stint) return kNever;
  const Duration age = now_ - stint.since();
  const bool announced = worker.announced_block(stint);
  if (age < Watchdog::kStuckAfter && !announced) return stint.since() + Watchdog::kTimeout;

  if (!worker.taken_over(stint) && worker.TakeOver(stint, now_)) take_overs_.Add();

  const Duration threshold = options_.stall_report_threshold;
  if (threshold > Duration{} && age >= threshold && !watch.reported) {
    watch.reported = stalls_.Report(worker, stint, now_);
  }
  if (announced) {
    ++seen->blocked;
    return kNever;
  }
  if (!group_.crew().can_grow()) return kNever;
  if (policy_.extra() > 0) {
    watch.probe_at = std::max(watch.probe_at, stint.since() + kLongBlockAmongShort);
  }
  if (now_ >= watch.probe_at && probes_left_ > 0) Probe(worker, &watch);
  seen->blocked += watch.blocked;
  seen->computing += !watch.blocked && watch.cpu - watch.first_cpu >= kLongComputation;
  return watch.blocked ? kNever : std::max(watch.probe_at, now_ + Watchdog::kTimeout);
}

// Finds out whether the worker sleeps. Its CPU clock settles most cases; it cannot tell sleep from
// preemption, so there it is only the fallback for /proc.
void Supervisor::Probe(Worker& worker, Watch* watch) {
  const Duration cpu = CpuTimeOf(worker.thread_id());
  const bool first = watch->probed_at == SteadyTime{};
  const bool stood_still = !first && cpu == watch->cpu;
  if (!first && cpu - watch->cpu > (now_ - watch->probed_at) / 2) {
    watch->blocked = false;
  } else if (!(watch->blocked && stood_still)) {
    --probes_left_;
    watch->blocked =
        IsAsleep(worker.thread_id()).value_or(stood_still) && worker.stint() == watch->stint;
    if (watch->blocked) WaitsForMutex(worker);
  }
  if (first) watch->first_cpu = cpu;
  watch->cpu = cpu;
  watch->probed_at = now_;
  // The longer a computation has lasted, the less likely it is to block in the next moment.
  const Duration pause = watch->blocked ? kCalmReviewPeriod : 2 * (now_ - watch->stint.since());
  watch->probe_at = now_ + std::min<Duration>(pause, kCalmReviewPeriod);
}

void Supervisor::Review(SparePolicy::Observation* seen) {
  reviewed_at_ = now_;
  if (seen->backlog || policy_.extra() > 0) seen->short_block = CatchShortBlock();
  if (seen->short_block || policy_.extra() > 0 || (seen->backlog && policy_.alert(now_))) {
    std::vector<pid_t> threads;
    for (const auto& worker : group_.crew().workers()) {
      const pid_t thread = worker->thread_id();
      if (thread != 0 && !watches_[worker->index()].blocked) threads.push_back(thread);
    }
    std::sort(threads.begin(), threads.end());
    seen->load = meter_.Read(threads, now_, ReviewPeriod());
  }
  convoys_.Review();
  group_.rationing().Review();
}

bool Supervisor::CatchShortBlock() {
  const auto workers = group_.crew().workers();
  int samples = 0;
  for (size_t i = 0; i < workers.size() && samples < kSamplesPerReview; ++i) {
    const Worker& worker = *workers[next_sample_++ % workers.size()];
    const Worker::Stint stint = worker.stint();
    const Watch& watch = watches_[worker.index()];
    if (!stint || (watch.blocked && now_ - stint.since() > kLongBlockAmongShort)) continue;
    ++samples;
    if (IsAsleep(worker.thread_id()).value_or(false) && worker.stint() == stint &&
        !WaitsForMutex(worker)) {
      return true;
    }
  }
  return false;
}

bool Supervisor::WaitsForMutex(const Worker& worker) {
  if (group_.crew().active() == group_.crew().size()) return false;  // No harm is done yet.
  if (!MutexAwaitedBy(worker.thread_id())) return false;
  convoys_.Suspect();
  return true;
}

// With every worker in user code and none to add, replies would wait for a handler to return.
void Supervisor::FlushAbandonedOutput() {
  if (group_.idle().size() > 0) return;
  while (group_.corked().oldest() <= now_ - Watchdog::kStuckAfter) {
    if (Task* flush = group_.corked().Pop()) flush->Run();
  }
}

Duration Supervisor::ReviewPeriod() const {
  return policy_.near_goal(now_) ? kCalmReviewPeriod : Watchdog::kReviewPeriod;
}

SteadyTime Supervisor::NextReview() const {
  const Crew& crew = group_.crew();
  const bool all_idle = group_.idle().size() == crew.active();
  if (all_idle && crew.active() == crew.size() && !group_.rationing().in_force()) return kNever;
  const bool urgent =
      policy_.alert(now_) && !all_idle &&
      (group_.oldest_task() != kNever || group_.rationing().in_force() || policy_.extra() > 0);
  if (!urgent) return now_ + kCalmReviewPeriod;
  return std::max(reviewed_at_ + ReviewPeriod(), now_ + Watchdog::kTimeout);
}

}  // namespace flare::internal
