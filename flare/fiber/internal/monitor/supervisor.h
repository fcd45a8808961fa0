#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "flare/fiber/internal/diagnosis/stall_report.h"
#include "flare/fiber/internal/monitor/convoy_guard.h"
#include "flare/fiber/internal/monitor/load_meter.h"
#include "flare/fiber/internal/monitor/spare_policy.h"
#include "flare/fiber/internal/sched/scheduler_options.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {

// The monitor's view of one group. A look takes over from the workers that are stuck, finds out
// which of them sleep, and resizes the crew. Every few milliseconds a look is also a review, which
// measures what single stints do not show.
class Supervisor {
 public:
  Supervisor(Group& group, double cpus, const SchedulerOptions& options);

  // Returns whether it found anything that needed it.
  bool Look();

  // For any thread.
  uint64_t take_overs() const { return take_overs_.Get(); }

 private:
  // What is known of a worker's current stint.
  struct Watch {
    Worker::Stint stint;
    bool blocked = false;
    bool reported = false;
    SteadyTime probed_at;  // Zero before the first probe.
    SteadyTime probe_at;
    Duration first_cpu{};
    Duration cpu{};
  };

  // Returns when the worker next needs a look.
  SteadyTime Examine(Worker& worker, SparePolicy::Observation* seen);
  void Probe(Worker& worker, Watch* watch);
  void Review(SparePolicy::Observation* seen);
  bool CatchShortBlock();
  bool WaitsForMutex(const Worker& worker);
  void FlushAbandonedOutput();
  Duration ReviewPeriod() const;
  SteadyTime NextReview() const;

  Group& group_;
  const SchedulerOptions& options_;
  SparePolicy policy_;
  LoadMeter meter_;
  ConvoyGuard convoys_;
  StallReporter stalls_;
  std::vector<Watch> watches_;  // By worker.

  SteadyTime now_;  // When this look began.
  SteadyTime reviewed_at_;
  int probes_left_ = 0;
  size_t next_sample_ = 0;
  SoloCounter take_overs_;
};

}  // namespace flare::internal
