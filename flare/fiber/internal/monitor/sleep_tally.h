// Whether a group's slow tasks block as a rule.
//
// The monitor cannot tell while the load is light: it mostly wakes when the workers have fallen
// quiet. So now and then a worker asks the kernel whether its thread slept during one task.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace flare::internal {

// Thread-safe. A lost update only delays the verdict.
class SleepTally {
 public:
  // How often the calling thread has slept. Being preempted does not count.
  static int64_t SleepsOfThisThread() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  }

  void Record(bool slept) {
    const int score = score_.load(std::memory_order_relaxed) + (slept ? kPenalty : -1);
    score_.store(std::clamp(score, 0, kMaxScore), std::memory_order_relaxed);
  }

  bool has_verdict() const { return score_.load(std::memory_order_relaxed) >= kHabitScore; }

  // A true uses its evidence up.
  bool TakeVerdict() {
    if (!has_verdict()) return false;
    score_.store(0, std::memory_order_relaxed);
    return true;
  }

 private:
  // It takes three tasks in a row that sleep, or over one in nine.
  static constexpr int kPenalty = 8;
  static constexpr int kHabitScore = 24;
  static constexpr int kMaxScore = 32;

  std::atomic<int> score_{0};
};

}  // namespace flare::internal
