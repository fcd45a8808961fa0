// The costs of the fiber runtime, on one worker.

#include <benchmark/benchmark.h>

#include <chrono>

#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/context/fiber_switch.h"
#include "flare/fiber/internal/context/stack_allocator.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/this_fiber.h"
#include "flare/fiber/timer.h"

namespace flare {
namespace {

template <void (*kBody)(benchmark::State&)>
void OnAFiber(benchmark::State& state) {
  internal::Placement placement;
  placement.groups.emplace_back().workers = 1;
  placement.usable_cpus = 1;
  internal::SchedulerOptions options;
  options.max_spare_workers = 0;
  options.stall_report_threshold = {};
  const internal::Scheduler scheduler(placement, options);
  Fiber([&] { kBody(state); }).join();
}

// From a worker's stack to a fiber's or back, with the exception state. A turn makes two.
void Switch(benchmark::State& state) {
  struct Bouncer final : internal::Task {
    explicit Bouncer(internal::TaskProfile* profile) : Task(profile) {}
    void Run() override {
      while (true) fiber->Suspend({});
    }
    internal::FiberState* fiber = nullptr;
  };
  internal::StackAllocator stacks(internal::ChooseStackBytes());
  const std::optional<internal::Stack> stack = stacks.Allocate();
  if (!stack) return state.SkipWithError("no stack");
  Bouncer bouncer(internal::TaskProfile::Named("bouncer"));
  bouncer.fiber = internal::FiberState::Create(*stack, nullptr);
  bouncer.fiber->Assign(&bouncer);
  internal::ExceptionState* exceptions = internal::ExceptionState::OfThisThread();
  while (state.KeepRunningBatch(2)) Enter(*bouncer.fiber, nullptr, exceptions);
}
BENCHMARK(Switch)->Name("Fiber/Switch");

// From one fiber to the next: two switches, the run queue, and the clock read that times a stint.
void Yield(benchmark::State& state) {
  bool done = false;
  Fiber other([&] {
    while (!done) this_fiber::Yield();
  });
  while (state.KeepRunningBatch(2)) this_fiber::Yield();
  done = true;
  other.join();
}

// Includes suspending and resuming the joiner.
void StartAndJoin(benchmark::State& state) {
  for ([[maybe_unused]] auto turn : state) Fiber([] {}).join();
}

// A fan-out, in which the starter is suspended once for many fibers.
void StartAndFinish(benchmark::State& state) {
  constexpr int kBatch = 64;
  Fiber fibers[kBatch];
  while (state.KeepRunningBatch(kBatch)) {
    for (Fiber& fiber : fibers) fiber = Fiber([] {});
    this_fiber::Yield();
    for (Fiber& fiber : fibers) fiber.join();
  }
}

void UncontendedMutex(benchmark::State& state) {
  fiber::Mutex mutex;
  for ([[maybe_unused]] auto turn : state) {
    mutex.lock();
    mutex.unlock();
  }
}

// What a call's timeout costs.
void ArmAndCancelTimer(benchmark::State& state) {
  struct Timeout final : internal::Timer {
    void OnExpired() override {}
  } timeout;
  SteadyTime deadline = ReadSteadyClock() + std::chrono::hours(1);
  for ([[maybe_unused]] auto turn : state) {
    timeout.Arm(deadline += std::chrono::nanoseconds(1));
    timeout.Cancel();
  }
}

void SetAndKillTimer(benchmark::State& state) {
  const SteadyTime deadline = ReadSteadyClock() + std::chrono::hours(1);
  for ([[maybe_unused]] auto turn : state) fiber::KillTimer(fiber::SetTimer(deadline, [] {}));
}

BENCHMARK(OnAFiber<Yield>)->Name("Fiber/Yield")->UseRealTime();
BENCHMARK(OnAFiber<StartAndJoin>)->Name("Fiber/StartAndJoin")->UseRealTime();
BENCHMARK(OnAFiber<StartAndFinish>)->Name("Fiber/StartAndFinish")->UseRealTime();
BENCHMARK(OnAFiber<UncontendedMutex>)->Name("Fiber/UncontendedMutex")->UseRealTime();
BENCHMARK(OnAFiber<ArmAndCancelTimer>)->Name("Fiber/ArmAndCancelTimer")->UseRealTime();
BENCHMARK(OnAFiber<SetAndKillTimer>)->Name("Fiber/SetAndKillTimer")->UseRealTime();

}  // namespace
}  // namespace flare
