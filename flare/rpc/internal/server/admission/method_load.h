// What Admission keeps for each method. A method is limited only for what its own calls do, so one
// that hangs takes no other with it.
//
// A call writes only its own group's counters. Twenty times a second, one that arrives *reviews*
// the method: it collects the counters of all groups, and sets the limits for the next period.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/server/admission/allowance.h"
#include "flare/rpc/internal/server/admission/limit_finder.h"
#include "flare/rpc/internal/server/admission/quota.h"
#include "flare/rpc/internal/server/admission/standing_queue.h"

namespace flare::internal {

inline constexpr size_t kNoLimit = SIZE_MAX / 4;  // With room to add to it.

// Thread-safe.
class MethodLoad {
 public:
  // What the way in which a call ended says about the load.
  enum class Ending : uint8_t { kInTime, kLate, kIgnored };

  struct Rules {
    size_t max_ongoing = 0;  // 0: none.
    Duration max_queueing_delay = Duration::max();
    Duration prompt = Duration::max();  // No limit of any kind applies to a wait this short.
    std::optional<LimitFinder::Options> automatic = {};  // Without it, no limit is found.
  };

  explicit MethodLoad(size_t groups);

  // At any time. A limit that has been found is forgotten if `automatic` changes.
  void SetRules(const Rules& rules);
  bool capped() const { return capped_.load(std::memory_order_relaxed); }
  Duration max_queueing_delay() const { return max_queueing_delay_.load(); }
  Duration prompt() const { return prompt_.load(std::memory_order_relaxed); }
  bool automatic() const { return automatic_.load(); }

  Quota& ongoing() { return ongoing_; }  // Only calls that come while it is capped take from it.
  Allowance& calls() { return calls_; }
  Allowance& bytes() { return bytes_; }
  StandingQueue& queue(size_t group) { return groups_[group].queue; }

  // For a call that had started.
  void NoteEnd(size_t group, Duration latency, Ending ending) {
    Group& counters = groups_[group];
    if (ending != Ending::kIgnored) Count(counters.latencies[LatencyTally::BucketOf(latency)]);
    if (ending != Ending::kInTime) [[unlikely]]
      Count(ending == Ending::kLate ? counters.late : counters.ignored);
  }
  // For one that calls() had no room for.
  void NoteRefusal(size_t group) { groups_[group].refused.store(true, std::memory_order_relaxed); }
  void NoteShed(size_t group) { groups_[group].shed.store(true, std::memory_order_relaxed); }

  bool ReviewIsDue(SteadyTime now) const {
    return now >= next_review_.load(std::memory_order_relaxed);
  }
  // `timeout` is as in LimitFinder::Period, and the quotas are the server's. Never waits: it does
  // nothing if another thread is at it.
  void Review(SteadyTime now, Seconds timeout, const Quota& all_calls, const Quota& all_bytes);

  size_t limit() const { return std::min(calls_.limit(), ongoing_.limit()); }  // On its calls.
  // Whether it has a limit that was found for it.
  bool overloaded() const { return overloaded_.load(std::memory_order_relaxed); }

 private:
  using Counter = std::atomic<uint32_t>;  // Since the last review.

  struct Group {
    StandingQueue queue;
    std::atomic<bool> refused{false};
    std::atomic<bool> shed{false};
    Counter late{0};
    Counter ignored{0};
    std::array<Counter, LatencyTally::kBuckets> latencies{};
  };

  static void Count(Counter& counter) { counter.fetch_add(1, std::memory_order_relaxed); }
  LimitFinder::Period Collect();
  bool IsSlow(const LimitFinder::Period& period);

  Quota ongoing_;
  Allowance calls_;
  Allowance bytes_;
  std::vector<Group> groups_;
  std::atomic<SteadyTime> next_review_;
  std::atomic<Duration> max_queueing_delay_{Duration::max()};
  std::atomic<Duration> prompt_{Duration::max()};
  std::atomic<bool> capped_{false};
  std::atomic<bool> automatic_{false};
  std::atomic<bool> overloaded_{false};

  alignas(kCacheLineBytes) SpinLock reviewing_;  // Guards the rest.
  SteadyTime last_review_;
  Seconds slow_for_{};
  std::optional<LimitFinder> finder_;
};

}  // namespace flare::internal
