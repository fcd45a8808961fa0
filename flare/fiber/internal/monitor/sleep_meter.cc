#include "flare/fiber/internal/monitor/sleep_meter.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "flare/fiber/internal/monitor/kernel_thread.h"

namespace flare::internal {

// The wall clock is read on the inside of the others, so their cost never passes for sleep.
std::optional<SleepMeter::Start> SleepMeter::Begin() {
  if (wanted_.fetch_sub(1, std::memory_order_relaxed) <= 0) return std::nullopt;
  const pid_t self = gettid();
  const std::optional<Duration> delay = RunDelayOf(self);
  if (!delay) return std::nullopt;
  return Start{.awake = *delay + CpuTimeOf(self), .time = ReadSteadyClock()};
}

void SleepMeter::End(const Start& start, TaskProfile* owner) {
  const Duration held = ReadSteadyClock() - start.time;
  const pid_t self = gettid();
  const Duration cpu = CpuTimeOf(self);
  const std::optional<Duration> delay = RunDelayOf(self);
  if (!delay) return;
  const Duration asleep = std::max(held - (cpu + *delay - start.awake), Duration{});
  const SpinGuard guard(lock_);
  samples_.push_back({owner, held, asleep});
}

std::vector<SleepMeter::Sample> SleepMeter::Collect(int more) {
  wanted_.store(more, std::memory_order_relaxed);
  const SpinGuard guard(lock_);
  return std::exchange(samples_, {});
}

}  // namespace flare::internal
