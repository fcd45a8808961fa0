// Measures the sleeps that are too short for the monitor to see. Looking would end them: its own
// wake-up fires their timers, and it takes the CPU that they would have had. So when it asks, the
// next few slow stints measure themselves. What the kernel has counted neither as running nor as
// waiting for a CPU was sleep.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

class TaskProfile;

// Thread-safe.
class SleepMeter {
 public:
  struct Sample {
    TaskProfile* owner;
    Duration held;
    Duration asleep;
  };

  // Those of one thread.
  struct Clocks {
    Duration awake;
    SteadyTime time;
  };

  // For a worker, around a stint. Each takes a read of /proc. Begin is empty if no sample is wanted
  // after all, or the kernel does not keep these times.
  bool wanted() const { return wanted_.load(std::memory_order_relaxed) > 0; }
  std::optional<Clocks> Begin();
  void End(const Clocks& start, TaskProfile* owner);

  // For the monitor: takes the samples so far, and asks for `more`.
  std::vector<Sample> Collect(int more);

 private:
  std::atomic<int> wanted_{0};
  SpinLock lock_;
  std::vector<Sample> samples_;
};

}  // namespace flare::internal
