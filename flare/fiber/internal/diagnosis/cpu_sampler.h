// Has threads copy their own stacks while they compute.
//
// Each gets a timer on its own CPU clock. The kernel examines such a timer, and delivers its
// signal, on the thread's way back to user mode, so no system call is under way and none is cut
// short. The handler claims a free slot, has the kernel copy the stack into it, and marks it full.
// It unwinds nothing, allocates nothing and takes no lock, so it is right wherever it finds the
// thread: in malloc, in the loader, or halfway through a switch of fibers.
//
// A signal may come after its sampler has gone. So a handler counts itself in and then looks for
// the sampler in a table, while a sampler leaves the table and then waits until no handler is
// counted. All four steps are seq_cst, so either the handler misses it or it waits for the handler.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <ctime>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/diagnosis/stack_sample.h"

namespace flare::internal {

class TaskProfile;

struct CpuSample {
  pid_t thread;
  std::string thread_name;
  const TaskProfile* owner;  // Of the fiber that it ran. Null if it ran none.
  Duration cpu_time;         // What the sample stands for: one period, or several.
  StackSample stack;
};

// For one thread at a time. A few may exist at once.
class CpuSampler {
 public:
  // Samples that find `capacity` others not yet taken are dropped.
  CpuSampler(Duration period, size_t capacity);
  ~CpuSampler();
  CpuSampler(const CpuSampler&) = delete;
  CpuSampler& operator=(const CpuSampler&) = delete;

  // Why it will take no samples, if so.
  const Status& status() const { return status_; }

  // From now on samples just these threads, once in each period of CPU time that they use, but not
  // more often than the kernel ticks. Passes over those that have gone, or block the signal.
  void Watch(const std::vector<pid_t>& threads);

  // Those that have come since the last time.
  std::vector<CpuSample> Take();

  // Whether some thread is taking a sample just now, for any sampler.
  static bool AnyUnderWay();

 private:
  struct Slot;

  static void OnSignal(int signal, siginfo_t* info, void* context);
  Status Register();
  void SampleSelf(int periods, const void* context);

  const Duration period_;
  std::vector<Slot> slots_;
  std::map<pid_t, timer_t> timers_;
  Status status_;
};

}  // namespace flare::internal
