#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "flare/base/chrono.h"

namespace flare::internal {

// Counts latencies of up to nine minutes, in four buckets for each doubling from 1 ms on. That
// gives their median to within an eighth or so.
class LatencyTally {
 public:
  static constexpr size_t kBuckets = 80;

  // Like a float with two bits after the point.
  static size_t BucketOf(Duration latency) {
    const uint64_t units = static_cast<uint64_t>(latency.count()) >> kUnitBits;
    if (units < 8) [[likely]]
      return units;
    const size_t exponent = std::bit_width(units) - 3;
    return std::min(4 * exponent + (units >> exponent), kBuckets - 1);
  }

  void Add(size_t bucket, uint64_t calls) {
    counts_[bucket] += calls;
    total_ += calls;
  }
  void Add(const LatencyTally& other) {
    for (size_t bucket = 0; bucket < kBuckets; ++bucket) Add(bucket, other.counts_[bucket]);
  }

  uint64_t total() const { return total_; }

  // As if each bucket's calls were spread evenly over it. There must be some.
  Duration Median() const {
    size_t bucket = 0;
    uint64_t rank = total_;  // Twice the median's, so that it is a whole number.
    while (rank > 2 * counts_[bucket]) rank -= 2 * counts_[bucket++];
    const double share = static_cast<double>(rank) / static_cast<double>(2 * counts_[bucket]);
    const Duration width = StartOf(bucket + 1) - StartOf(bucket);
    return StartOf(bucket) + std::chrono::duration_cast<Duration>(width * share);
  }

 private:
  static constexpr int kUnitBits = 18;  // Of nanoseconds: about a quarter of a millisecond.

  static Duration StartOf(size_t bucket) {
    const uint64_t units = bucket < 8 ? bucket : (4 + bucket % 4) << (bucket / 4 - 1);
    return Duration(units << kUnitBits);
  }

  std::array<uint64_t, kBuckets> counts_{};
  uint64_t total_ = 0;
};

}  // namespace flare::internal
