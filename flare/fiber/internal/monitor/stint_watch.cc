#include "flare/fiber/internal/monitor/stint_watch.h"

#include <algorithm>

#include "flare/fiber/internal/monitor/kernel_thread.h"
#include "flare/fiber/internal/monitor/thread_policy.h"
#include "flare/fiber/internal/monitor/watchdog.h"

namespace flare::internal {

// The CPU clock settles most cases. It cannot tell sleep from waiting for a CPU, so there it is
// only the fallback for /proc.
bool StintWatch::Probe(pid_t thread, SteadyTime now) {
  const Duration cpu = CpuTimeOf(thread);
  const bool stood_still = probed() && cpu == cpu_;
  const bool ran = probed() && cpu - cpu_ > (now - probed_at_) / 2;
  const bool same_sleep = stood_still && state_ == State::kAsleep;
  const bool ask = !same_sleep && !ran;
  const bool asleep = ask ? IsAsleep(thread).value_or(stood_still) : same_sleep;

  if (!probed()) first_cpu_ = cpu;
  if (!same_sleep && (asleep || state_ == State::kAsleep)) steady_since_ = now;
  state_ = asleep                             ? State::kAsleep
           : cpu - first_cpu_ >= kComputation ? State::kComputing
                                              : State::kRunnable;
  has_slept_ |= asleep;
  cpu_ = cpu;
  probed_at_ = now;
  const Duration longest = asleep ? ThreadPolicy::kMemory : Watchdog::kReviewPeriod;
  due_at_ = now + std::min(now - steady_since_, longest);
  return ask;
}

}  // namespace flare::internal
