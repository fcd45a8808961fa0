#include "flare/fiber/internal/diagnosis/fiber_census.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <tuple>

#include "flare/fiber/internal/context/stack_directory.h"
#include "flare/fiber/internal/diagnosis/stack_sample.h"
#include "flare/fiber/internal/diagnosis/unwinder.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

using State = FiberCohort::State;
using Counts = std::map<std::tuple<const char*, State, std::vector<uintptr_t>>, size_t>;

// A younger stint will most likely be over before it can be sampled.
constexpr std::chrono::milliseconds kMinSampledStint{1};
constexpr std::chrono::milliseconds kSampleTimeout{500};  // For all threads together.

void CountSuspended(Unwinder& unwinder, Counts& counts) {
  for (const uintptr_t address : StackListing::AllLabels()) {
    const auto label = CopyObject<StackLabel>(address);
    if (!label || !label->name || !label->paused_frame) continue;
    const auto frame = reinterpret_cast<uintptr_t>(label->paused_frame);
    const auto sample = SamplePausedFiber(frame, address);
    const auto after = CopyObject<StackLabel>(address);
    if (!after || after->name != label->name) continue;
    const bool still = sample && after->paused_frame == label->paused_frame;
    ++counts[{label->name, State::kSuspended,
              still ? unwinder.Unwind(*sample) : std::vector<uintptr_t>()}];
  }
}

void CountOnWorker(const Worker& worker, SteadyTime deadline, Unwinder& unwinder, Counts& counts) {
  const Worker::Stint stint = worker.stint();
  const TaskProfile* profile = worker.profile();
  if (!stint || !profile) return;
  std::optional<StackSample> sample;
  if (&worker != Worker::Current() && ReadSteadyClock() - stint.since() >= kMinSampledStint) {
    sample = SampleThread(worker.thread_id(), deadline);
  }
  if (!sample || worker.stint() != stint) {
    ++counts[{profile->name(), State::kRunning, {}}];
    return;
  }
  const State state = sample->asleep ? State::kBlocked : State::kRunning;
  ++counts[{profile->name(), state, unwinder.Unwind(*sample)}];
}

}  // namespace

std::vector<FiberCohort> TakeFiberCensus() {
  Unwinder unwinder;
  Counts counts;
  CountSuspended(unwinder, counts);
  const Scheduler& scheduler = Scheduler::Get();
  const SteadyTime deadline = TimeAfter(kSampleTimeout);
  for (size_t i = 0; i < scheduler.group_count(); ++i) {
    for (const auto& worker : scheduler.group(i).crew().workers()) {
      CountOnWorker(*worker, deadline, unwinder, counts);
    }
  }

  std::vector<FiberCohort> cohorts;
  for (const auto& [key, count] : counts) {
    const auto& [name, state, frames] = key;
    cohorts.push_back({.name = name, .state = state, .stack = {}, .count = count});
    for (const uintptr_t frame : frames) cohorts.back().stack.push_back(unwinder.NameOf(frame));
  }
  std::sort(cohorts.begin(), cohorts.end(),
            [](const FiberCohort& a, const FiberCohort& b) { return a.count > b.count; });
  return cohorts;
}

}  // namespace flare::internal
