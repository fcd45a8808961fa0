#pragma once

#include <sys/types.h>

#include <chrono>

#include "flare/base/chrono.h"

namespace flare::internal {

// Finds out what a thread does during one stint, from its CPU clock and its state in /proc. The
// longer the answer has stood, the less often it asks again.
class StintWatch {
 public:
  enum class State {
    kRunnable,  // It has used little CPU time, and perhaps waits for some. No thread would help.
    kAsleep,
    kComputing,
  };

  // Computing for less than this is over before another thread could be of use.
  static constexpr std::chrono::milliseconds kComputation{1};

  StintWatch() = default;
  explicit StintWatch(SteadyTime began) : steady_since_(began) {}

  bool probed() const { return probed_at_ != SteadyTime(); }
  State state() const { return state_; }
  bool has_slept() const { return has_slept_; }  // At any probe.
  // Since the first probe.
  Duration cpu_time() const { return cpu_ - first_cpu_; }
  SteadyTime due_at() const { return due_at_; }

  // Asks the kernel about `thread`. Returns whether that took a costly read of /proc.
  bool Probe(pid_t thread, SteadyTime now);

 private:
  State state_ = State::kRunnable;
  bool has_slept_ = false;
  SteadyTime steady_since_;  // Since when it has been awake, or in one sleep.
  SteadyTime probed_at_;
  SteadyTime due_at_;
  Duration first_cpu_{};
  Duration cpu_{};
};

}  // namespace flare::internal
