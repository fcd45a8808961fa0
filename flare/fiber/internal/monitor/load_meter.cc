#include "flare/fiber/internal/monitor/load_meter.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "flare/fiber/internal/monitor/thread_probe.h"

namespace flare::internal {
namespace {

// A reading that is later than this was held up, as by a throttled cgroup, and so were the workers.
constexpr std::chrono::milliseconds kMaxLateness{8};
// Workers share one queue, so they fare alike, and a few stand for all in the costly reading.
constexpr size_t kDelaySamples = 3;

}  // namespace

std::optional<SparePolicy::Load> LoadMeter::Read(std::span<const pid_t> threads, SteadyTime now,
                                                 Duration period) {
  const std::vector<Sample> before = std::exchange(samples_, {});
  const Duration window = now - std::exchange(read_at_, now);

  // The reader is the monitor, whose share of the CPUs no further worker could have.
  const Duration own_cpu = CpuTimeOf(gettid());
  Duration cpu = own_cpu - std::exchange(own_cpu_, own_cpu);
  Duration delay{};
  size_t ran = 0;
  int delays = 0;
  for (const pid_t thread : threads) {
    Sample& sample = samples_.emplace_back(Sample{thread, CpuTimeOf(thread), std::nullopt});
    const auto last = std::lower_bound(before.begin(), before.end(), thread,
                                       [](const Sample& s, pid_t id) { return s.thread < id; });
    // One that has not run is most likely parked, and says nothing about the others.
    if (last == before.end() || last->thread != thread || sample.cpu <= last->cpu) continue;
    cpu += sample.cpu - last->cpu;
    if (++ran <= kDelaySamples) sample.delay = RunDelayOf(thread);
    if (sample.delay && last->delay) {
      delay += *sample.delay - *last->delay;
      ++delays;
    }
  }
  if (window > period + kMaxLateness) return std::nullopt;

  const auto in_cpus = [&](Duration time) { return std::chrono::duration<double>(time) / window; };
  const double waiting = delays ? in_cpus(delay) / delays * static_cast<double>(ran) : 0;
  return SparePolicy::Load{.running = in_cpus(cpu), .runnable = in_cpus(cpu) + waiting};
}

}  // namespace flare::internal
