// Decides how many threads a group has, and how many of them each method may hold. It reads no
// clock and touches no thread. docs/design/scheduler.md says the same in words.
//
// A thread that a handler keeps, asleep or computing, is replaced:
//
//   threads = CPUs + computing + asleep + 3 * sqrt(asleep)
//
// The number of sleepers varies by about its square root, so the last term is what a burst finds
// waiting. It also makes the group grow for as long as new threads fall asleep, and stop when they
// only queue for a CPU.
//
// Two limits keep one method from taking what the others need. Of the CPUs, it gets its share and
// one more. Of the threads, it gets four fifths of those that the others have left.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>

#include "flare/base/chrono.h"

namespace flare::internal {

class TaskProfile;

class ThreadPolicy {
 public:
  // How long a need for threads is remembered: for one such period at least, and two at most.
  static constexpr std::chrono::milliseconds kMemory{500};
  // A method may hold this many threads for each that it leaves to the others.
  static constexpr int kHeldPerThreadLeft = 4;

  // What one method's threads are doing at one moment.
  struct Usage {
    int held() const { return asleep + computing; }

    int asleep = 0;
    int computing = 0;
    int computing_long = 0;     // Those of them that have done so for many milliseconds.
    int brief = 0;              // In stints that have done neither for long enough to be seen.
    int woken = 0;              // Those of them that were seen asleep earlier in the same stint.
    Duration sampled{};         // The length of some such stints that have ended,
    Duration sampled_asleep{};  // and how much of it they slept.
  };
  using Census = std::map<TaskProfile*, Usage>;

  struct Capacity {
    int cpus = 0;
    int min_threads = 0;
    int max_threads = 0;
  };

  struct Limit {
    int threads = 0;
    int threads_for_leaders = 0;  // See SlowLane.
  };

  void Observe(SteadyTime now, Census census);

  int Threads(const Capacity& capacity) const;
  // For each method that has one.
  std::map<TaskProfile*, Limit> Limits(const Capacity& capacity) const;

  // Whether it remembers any need, which only further observations make it forget.
  bool remembers() const { return !methods_.empty(); }

 private:
  // The largest value of this period and the one before.
  class Peak {
   public:
    void Note(double value, int64_t period);
    double value() const { return std::max(current_, previous_); }

   private:
    int64_t period_ = 0;
    double current_ = 0;
    double previous_ = 0;
  };

  struct History {
    // Returns how many sleep now. `kept` is the weight that earlier samples keep.
    double EstimateAsleep(double kept);
    bool empty() const { return asleep.value() == 0 && computing.value() == 0; }

    Usage now;
    double sampled_ns = 0;
    double sampled_asleep_ns = 0;
    Peak asleep;
    Peak computing;
  };

  int LimitForCpus(const History& method, int cpus, int computing_methods) const;

  SteadyTime observed_at_;
  History group_;
  std::map<TaskProfile*, History> methods_;
};

}  // namespace flare::internal
