#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace flare::internal {

// Fibers that run the same kind of task, and are at the same place in it.
struct FiberCohort {
  enum class State {
    kSuspended,  // It waits, or is queued to go on, and holds no thread.
    kBlocked,    // Its thread sleeps in the kernel.
    kRunning,
  };

  std::string name;
  State state;
  std::vector<std::string> stack;  // Innermost first. Empty if it moved, or cannot be read.
  size_t count;
};

// Every fiber that has begun a task and not finished it, the largest cohort first. Nothing is
// stopped, so one that moves meanwhile may be missed or counted twice. Any thread or fiber may call
// it while a Scheduler exists. It blocks the thread, for tens of milliseconds or more.
std::vector<FiberCohort> TakeFiberCensus();

}  // namespace flare::internal
