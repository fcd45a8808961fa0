#include "flare/fiber/internal/monitor/supervisor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "flare/fiber/internal/monitor/kernel_thread.h"
#include "flare/fiber/internal/sched/group.h"

namespace flare::internal {
namespace {

using State = StintWatch::State;

constexpr int kReadsPerLook = 8;  // Of /proc, at about 10 us each.

bool ComputesLong(const StintWatch& thread) {
  return thread.state() == State::kComputing && thread.cpu_time() >= Watchdog::kReviewPeriod;
}

// The step that nine sleepers in ten have not passed.
uint32_t StepOfCrowd(std::vector<uint32_t>& steps) {
  if (steps.empty()) return UINT32_MAX;
  const auto decile = steps.begin() + std::ssize(steps) * 9 / 10;
  std::nth_element(steps.begin(), decile, steps.end());
  return *decile;
}

}  // namespace

Supervisor::Supervisor(Group& group, const SchedulerOptions& options)
    : group_(group),
      options_(options),
      cpus_(group.crew().size()),
      steward_(group, options),
      watches_(group.crew().max_size()) {}

void Supervisor::Plan(double cpus, int workers) {
  group_.crew().SetSize(workers);
  cpus_ = std::min(static_cast<int>(std::ceil(cpus)), group_.crew().size());
}

bool Supervisor::Look() {
  now_ = ReadSteadyClock();
  review_ = now_ >= reviewed_at_ + Watchdog::kReviewPeriod;
  if (review_) reviewed_at_ = now_;
  const auto before = std::pair(take_overs(), group_.crew().active());

  Survey survey = TakeSurvey();
  ApplyPolicy(survey);
  KeepMoving(survey);
  // A helper from another group may miss the call, or be too far away to answer it yet.
  if (group_.idle().size() == 0 && group_.oldest_task() != kNever &&
      group_.FindHelper(Duration::max())) {
    survey.look_at = std::min(survey.look_at, now_ + Watchdog::kTimeout);
  }
  group_.watchdog().Rearm(now_, survey.look_at, NextReview(survey));
  return take_overs() > before.first || group_.crew().active() > before.second;
}

Supervisor::Survey Supervisor::TakeSurvey() {
  Survey survey;
  const auto workers = group_.crew().workers();
  const size_t first = first_probed_;
  for (size_t i = 0; i < workers.size(); ++i) {
    Worker& worker = *workers[(first + i) % workers.size()];
    survey.stints_begun += worker.counters().stints.Get();
    Examine(worker, &survey);
  }
  if (review_) CollectSamples(&survey);
  return survey;
}

void Supervisor::Examine(Worker& worker, Survey* survey) {
  const Worker::Stint stint = worker.stint();
  Watch& watch = watches_[worker.index()];
  if (watch.stint != stint) {
    const pid_t thread = worker.thread_id();
    if (watch.long_slices && thread != 0) ShortenTimeSlices(thread);
    watch = {.stint = stint, .thread = StintWatch(stint.since())};
  }
  if (!stint) return;

  const Duration age = now_ - stint.since();
  const bool announced = worker.announced_block(stint);
  const bool stuck = age >= Watchdog::kStuckAfter || announced;
  survey->stuck |= stuck;
  if (stuck && !worker.taken_over(stint) && worker.TakeOver(stint, now_)) take_overs_.Add();

  const Duration threshold = options_.stall_report_threshold;
  if (threshold > Duration{} && age >= threshold && !watch.reported) {
    watch.reported = stalls_.Report(worker, stint, now_);
  }
  if (!stuck) survey->look_at = std::min(survey->look_at, stint.since() + Watchdog::kTimeout);
  if (!group_.crew().can_grow()) return;

  survey->slow |= !stint.fast();
  if (stuck && !announced) Probe(worker, &watch, survey);
  Count(worker, watch, survey);
}

void Supervisor::Probe(Worker& worker, Watch* watch, Survey* survey) {
  const pid_t thread = worker.thread_id();
  // Most slow stints end before an answer would be of use, and the sleep meter covers those.
  const SteadyTime worth_it_at =
      watch->stint.since() + (watch->stint.fast() ? Duration() : Watchdog::kSlowTimeout);
  if (now_ >= std::max(watch->thread.due_at(), worth_it_at) && survey->reads < kReadsPerLook &&
      thread != 0) {
    first_probed_ = worker.index() + 1;
    survey->reads += watch->thread.Probe(thread, now_);
  }
  if (watch->thread.state() == State::kRunnable) {
    const SteadyTime due_at = std::max(watch->thread.due_at(), now_ + Watchdog::kTimeout);
    survey->look_at = std::min(survey->look_at, due_at);
  } else if (ComputesLong(watch->thread) && !watch->long_slices && thread != 0) {
    RestoreTimeSlices(thread);
    watch->long_slices = true;
  }
}

void Supervisor::Count(const Worker& worker, const Watch& watch, Survey* survey) {
  TaskProfile* const owner = worker.owner();
  const uint32_t step = worker.step();
  const bool counted = worker.counted_by_lane();
  const State state = worker.announced_block(watch.stint) ? State::kAsleep : watch.thread.state();
  if (worker.stint() != watch.stint) return;

  Holders& holders = survey->holders[owner];
  ++holders.stints;
  ThreadPolicy::Usage& usage = survey->census[owner];
  if (state == State::kRunnable) {
    ++usage.brief;
    usage.woken += watch.thread.has_slept();
    holders.overlooked |=
        !watch.thread.probed() && now_ - watch.stint.since() >= Watchdog::kReviewPeriod;
    return;
  }
  holders.uncounted += !counted;
  if (state == State::kAsleep) {
    ++usage.asleep;
    holders.steps_of_sleepers.push_back(step);
  } else {
    ++usage.computing;
    usage.computing_long += ComputesLong(watch.thread);
  }
}

void Supervisor::CollectSamples(Survey* survey) {
  // Each costs about 1% of a busy CPU, so a group that hardly depends on spares takes only one.
  const int more = group_.crew().active() > 2 * group_.crew().size() ? kReadsPerLook / 2 : 1;
  for (const auto& [owner, held, asleep] : group_.sleep_meter().Collect(survey->slow ? more : 0)) {
    // A long sleep has been seen, unless threads fall asleep faster than they can be probed.
    if (asleep >= Watchdog::kReviewPeriod && !survey->holders[owner].overlooked) continue;
    survey->census[owner].sampled += held;
    survey->census[owner].sampled_asleep += asleep;
  }
}

// Threads are made first, and put to work last. So if the kernel has no more, the limits allow for
// that before any method can take those that are left. One does not wait for that, as making a few
// threads takes longer than finding the block did.
void Supervisor::ApplyPolicy(Survey& survey) {
  Crew& crew = group_.crew();
  policy_.Observe(now_, std::move(survey.census));
  ThreadPolicy::Capacity capacity = Capacity();
  const int wanted = policy_.Threads(capacity);
  if (wanted > crew.active() && !short_of_threads_) crew.Activate(crew.active() + 1);
  capacity.max_threads = crew.Recruit(wanted);
  short_of_threads_ = capacity.max_threads < crew.max_size();
  capacity.min_threads = std::min(capacity.min_threads, capacity.max_threads);

  const int threads = policy_.Threads(capacity);
  // Until a method is restricted, its fast tasks go on starting, so they are then counted again.
  if (SetLimits(survey, capacity, threads)) SetLimits(survey, capacity, threads);
  crew.Activate(threads);
}

bool Supervisor::SetLimits(Survey& survey, const ThreadPolicy::Capacity& capacity, int threads) {
  std::vector<SlowLane::Limit> limits;
  for (const auto& [owner, limit] : policy_.Limits(capacity)) {
    Holders& holders = survey.holders[owner];
    // Before the next look, its fast tasks could take every thread that is about to be active.
    const bool could_overrun = holders.stints > 0 && threads > limit.threads;
    const bool near = could_overrun || 2 * holders.stints >= limit.threads;
    const int uncounted = near ? CountOutsideLane(owner) : holders.uncounted;
    limits.push_back({.owner = owner,
                      .threads = limit.threads - uncounted,
                      .threads_for_leaders = limit.threads_for_leaders - uncounted,
                      .crowd_step = StepOfCrowd(holders.steps_of_sleepers),
                      .near = near});
  }
  return group_.slow_lane().SetLimits(limits);
}

// As of now, and however young.
int Supervisor::CountOutsideLane(const TaskProfile* owner) const {
  return static_cast<int>(std::ranges::count_if(group_.crew().workers(), [&](const auto& worker) {
    return worker->owner_outside_lane() == owner;
  }));
}

ThreadPolicy::Capacity Supervisor::Capacity() const {
  const Crew& crew = group_.crew();
  return {.cpus = cpus_, .min_threads = crew.size(), .max_threads = crew.max_size()};
}

// What must not wait for a handler to return, even if no thread can take its place.
void Supervisor::KeepMoving(const Survey& survey) {
  if (review_) group_.fast_lane().Append(group_.slow_lane().Sweep(now_));
  const bool idle = group_.idle().size() > 0;
  while (!idle && group_.corked().oldest() <= now_ - Watchdog::kStuckAfter) {
    if (Task* flush = group_.corked().Pop()) flush->Run();
  }
  if (std::exchange(stints_begun_, survey.stints_begun) != survey.stints_begun || idle ||
      !survey.stuck) {
    moved_at_ = now_;
  }
  steward_.SetOnDuty(now_ - moved_at_ >= Watchdog::kReviewPeriod);
  group_.CallForHelp(now_);
  group_.OfferKeptBack();
}

// A worker that starts a slow task also asks for one.
SteadyTime Supervisor::NextReview(const Survey& survey) const {
  if (survey.stuck || group_.slow_lane().keeps_back() || !group_.slow_lane().empty()) {
    return reviewed_at_ + Watchdog::kReviewPeriod;
  }
  return policy_.remembers() ? now_ + ThreadPolicy::kMemory : kNever;
}

}  // namespace flare::internal
