#include "flare/fiber/internal/load_meter.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "flare/fiber/internal/thread_probe.h"

namespace flare::internal {
namespace {

constexpr std::chrono::milliseconds kMaxWindow{12};
// Workers share one queue, so they fare alike, and a few stand for all in the costly reading.
constexpr size_t kDelaySamples = 3;

}  // namespace

std::optional<SparePolicy::Load> LoadMeter::Read(std::span<const pid_t> threads, SteadyTime now) {
  const std::vector<Sample> before = std::exchange(samples_, {});
  const Duration window = now - std::exchange(read_at_, now);

  Duration cpu{};
  Duration delay{};
  int delays = 0;
  for (const pid_t thread : threads) {
    const Sample& sample = samples_.emplace_back(
        Sample{thread, CpuTimeOf(thread),
               samples_.size() < kDelaySamples ? RunDelayOf(thread) : std::nullopt});
    const auto last = std::lower_bound(before.begin(), before.end(), thread,
                                       [](const Sample& s, pid_t id) { return s.thread < id; });
    if (last == before.end() || last->thread != thread) continue;
    cpu += std::max(sample.cpu - last->cpu, Duration{});
    if (sample.delay && last->delay) {
      delay += *sample.delay - *last->delay;
      ++delays;
    }
  }
  if (window > kMaxWindow) return std::nullopt;

  const auto in_cpus = [&](Duration time) { return std::chrono::duration<double>(time) / window; };
  const double waiting = delays ? in_cpus(delay) / delays * static_cast<double>(threads.size()) : 0;
  return SparePolicy::Load{.running = in_cpus(cpu), .runnable = in_cpus(cpu) + waiting};
}

}  // namespace flare::internal
