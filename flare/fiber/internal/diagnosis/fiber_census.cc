#include "flare/fiber/internal/diagnosis/fiber_census.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <tuple>

#include "flare/fiber/internal/context/stack_directory.h"
#include "flare/fiber/internal/diagnosis/stack_sample.h"
#include "flare/fiber/internal/diagnosis/symbols.h"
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
  for (const uintptr_t label : StackListing::AllLabels()) {
    const std::optional<SuspendedFiber> fiber = SampleSuspendedFiber(label);
    if (!fiber) continue;
    ++counts[{fiber->name, State::kSuspended,
              fiber->stack ? unwinder.Unwind(*fiber->stack) : std::vector<uintptr_t>()}];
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

  std::vector<uintptr_t> addresses;
  for (const auto& [key, count] : counts) {
    const auto& [name, state, stack] = key;
    addresses.insert(addresses.end(), stack.begin(), stack.end());
  }
  const Symbols symbols(addresses);
  std::vector<FiberCohort> cohorts;
  for (const auto& [key, count] : counts) {
    const auto& [name, state, stack] = key;
    cohorts.push_back({.name = name, .state = state, .stack = {}, .count = count});
    for (const Frame& frame : symbols.FramesOf(stack))
      cohorts.back().stack.push_back(frame.function);
  }
  std::sort(cohorts.begin(), cohorts.end(),
            [](const FiberCohort& a, const FiberCohort& b) { return a.count > b.count; });
  return cohorts;
}

}  // namespace flare::internal
