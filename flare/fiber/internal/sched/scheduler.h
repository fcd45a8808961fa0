#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/placement/placement.h"
#include "flare/fiber/internal/sched/scheduler_options.h"

namespace flare::internal {

class Group;

// Runs the process's fibers for as long as it lives. There is at most one at a time.
class Scheduler {
 public:
  struct Counters {
    uint64_t stints = 0;  // Times that a fiber was started or resumed.
    uint64_t queue_wait_ns = 0;
    uint64_t steals = 0;
    uint64_t sleeps = 0;
    uint64_t take_overs = 0;  // Times that the monitor found work behind a stuck worker.
    uint64_t monitor_looks = 0;
    uint64_t threads_started = 0;
    int workers = 0;        // As planned.
    int spare_workers = 0;  // Active now, beyond those.
  };

  explicit Scheduler(const Placement& placement, SchedulerOptions options = {});

  // Closes every socket, which fails the calls in flight, stops the timers, runs what is ready, and
  // joins the threads. Fibers that still wait are left behind with their memory; so are, after a
  // few seconds, those that never rest and a worker that never comes back. Not from a worker. In a
  // forked child it leaves everything behind.
  ~Scheduler();

  // The one that exists. Fails a check, with advice, if none does.
  static Scheduler& Get();

  double usable_cpus() const;
  size_t stack_bytes() const;
  size_t group_count() const;
  Group& group(size_t index) const;

  Counters ReadCounters() const;

 private:
  struct Parts;

  explicit Scheduler(std::shared_ptr<Parts> left_behind);

  static void AfterForkInChild();
  bool AwaitRest(SteadyTime deadline) const;
  void LeaveThreadsBehind();

  std::shared_ptr<Parts> parts_;
};

}  // namespace flare::internal
