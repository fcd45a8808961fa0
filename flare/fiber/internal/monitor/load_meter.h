#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/monitor/spare_policy.h"

namespace flare::internal {

// Measures how much CPU a set of threads and the calling one get, and how much the set waits for.
class LoadMeter {
 public:
  // The load of `threads`, in ascending order, since the last reading. Empty if that was much
  // longer than `period` ago, which is also how a throttled cgroup shows.
  std::optional<SparePolicy::Load> Read(std::span<const pid_t> threads, SteadyTime now,
                                        Duration period);

 private:
  struct Sample {
    pid_t thread;
    Duration cpu;
    std::optional<Duration> delay;
  };

  SteadyTime read_at_;
  Duration own_cpu_{};
  std::vector<Sample> samples_;
};

}  // namespace flare::internal
