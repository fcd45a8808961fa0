#include "flare/fiber/internal/monitor/sleep_meter.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "flare/fiber/internal/monitor/kernel_thread.h"

namespace flare::internal {
namespace {

// Both ends of a stint read the clocks in the same order, so that the time which the reading takes
// cancels. It is a large part of a short sleep.
std::optional<SleepMeter::Clocks> ReadClocks() {
  const pid_t self = gettid();
  const std::optional<Duration> delay = RunDelayOf(self);
  if (!delay) return std::nullopt;
  return SleepMeter::Clocks{.awake = *delay + CpuTimeOf(self), .time = ReadSteadyClock()};
}

}  // namespace

std::optional<SleepMeter::Clocks> SleepMeter::Begin() {
  return wanted_.fetch_sub(1, std::memory_order_relaxed) > 0 ? ReadClocks() : std::nullopt;
}

void SleepMeter::End(const Clocks& start, TaskProfile* owner) {
  const Duration held = ReadSteadyClock() - start.time;
  const std::optional<Clocks> end = ReadClocks();
  if (!end) return;
  const Duration asleep =
      std::clamp(end->time - start.time - (end->awake - start.awake), Duration{}, held);
  const SpinGuard guard(lock_);
  samples_.push_back({owner, held, asleep});
}

std::vector<SleepMeter::Sample> SleepMeter::Collect(int more) {
  wanted_.store(more, std::memory_order_relaxed);
  const SpinGuard guard(lock_);
  return std::exchange(samples_, {});
}

}  // namespace flare::internal
