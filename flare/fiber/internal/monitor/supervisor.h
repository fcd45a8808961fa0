#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "flare/fiber/internal/diagnosis/stall_report.h"
#include "flare/fiber/internal/monitor/steward.h"
#include "flare/fiber/internal/monitor/stint_watch.h"
#include "flare/fiber/internal/monitor/thread_policy.h"
#include "flare/fiber/internal/sched/scheduler_options.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {

// The monitor's view of one group. A *look* takes over from the workers that are stuck, finds out
// what their threads do, and applies the ThreadPolicy. Every few milliseconds a look is also a
// *review*, which samples the stints that are too short to be seen one by one.
class Supervisor {
 public:
  Supervisor(Group& group, const SchedulerOptions& options);

  // From the next look on, the group can expect `cpus`, and has `workers` at least.
  void Plan(double cpus, int workers);

  // Returns whether it found anything that needed it.
  bool Look();

  // After the last look. See Steward::Stop.
  bool Stop(SteadyTime deadline) { return steward_.Stop(deadline); }

  // For any thread.
  uint64_t take_overs() const { return take_overs_.Get(); }

 private:
  // What is known of a worker's current stint.
  struct Watch {
    Worker::Stint stint;
    StintWatch thread;
    bool reported = false;
    bool long_slices = false;
  };

  // What the slow lane needs to know of a method, beside its limit.
  struct Holders {
    int stints = 0;
    int uncounted = 0;        // Held, and not known to the lane.
    bool overlooked = false;  // Whether a long stint has had no turn to be probed.
    std::vector<uint32_t> steps_of_sleepers;
  };

  struct Survey {
    ThreadPolicy::Census census;
    std::map<TaskProfile*, Holders> holders;
    int reads = 0;  // Of /proc.
    uint64_t stints_begun = 0;
    bool stuck = false;
    bool slow = false;  // Whether any stint is of a slow task.
    SteadyTime look_at = kNever;
  };

  Survey TakeSurvey();
  void Examine(Worker& worker, Survey* survey);
  void Probe(Worker& worker, Watch* watch, Survey* survey);
  void Count(const Worker& worker, const Watch& watch, Survey* survey);
  void CollectSamples(Survey* survey);
  void ApplyPolicy(Survey& survey);
  // Returns whether that has restricted another method.
  bool SetLimits(Survey& survey, const ThreadPolicy::Capacity& capacity, int threads);
  int CountOutsideLane(const TaskProfile* owner) const;
  ThreadPolicy::Capacity Capacity() const;
  void KeepMoving(const Survey& survey);
  SteadyTime NextReview(const Survey& survey) const;

  Group& group_;
  const SchedulerOptions& options_;
  int cpus_;
  bool short_of_threads_ = false;
  ThreadPolicy policy_;
  Steward steward_;
  StallReporter stalls_;
  std::vector<Watch> watches_;  // By worker.

  SteadyTime now_;  // When this look began.
  bool review_ = false;
  SteadyTime reviewed_at_;
  size_t first_probed_ = 0;  // Goes round the workers, so that each has its turn to be probed.
  uint64_t stints_begun_ = 0;
  SteadyTime moved_at_;  // When a look last found a worker idle, or a stint begun.
  SoloCounter take_overs_;
};

}  // namespace flare::internal
