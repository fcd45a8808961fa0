#pragma once

#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <optional>

#include "flare/fiber/internal/sched/scheduler_options.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {

// A group's thread of last resort, for when handlers hold every worker and no more can be had. It
// keeps sockets, timers, refusals and the built-in pages going, and runs no handler. It is made at
// the start, as it is needed just when threads cannot be made, and sleeps until then.
class Steward {
 public:
  Steward(Group& group, const SchedulerOptions& options);
  ~Steward() { Stop(kNever); }
  Steward(const Steward&) = delete;
  Steward& operator=(const Steward&) = delete;

  // Never waits.
  void SetOnDuty(bool on_duty);
  // Returns whether the thread has exited in time. If not, this object must never be destroyed.
  bool Stop(SteadyTime deadline);

 private:
  void Run();
  void Serve();
  // Returns false if the thread is to exit.
  bool AwaitDuty();

  const SchedulerOptions& options_;
  Worker worker_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool on_duty_ = false;
  bool stopping_ = false;
  bool exited_ = false;
  std::optional<pthread_t> thread_;
};

}  // namespace flare::internal
