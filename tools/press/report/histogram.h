#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace flare::press {

using Nanoseconds = std::chrono::nanoseconds;

// Counts durations to three significant digits, in the buckets of an HdrHistogram: one for each
// nanosecond below 2048, then 1024 for each doubling. Its size depends only on the longest
// duration: 90 KB for a millisecond, 220 KB for a minute. Not thread-safe.
class Histogram {
 public:
  struct Bucket {
    Nanoseconds highest;
    uint64_t count;
  };

  // Longer durations count as this one, which is over 19 hours; negative ones count as 0.
  static constexpr Nanoseconds kLongest{(int64_t{1} << 46) - 1};

  Histogram() = default;
  // The histogram that had these properties.
  Histogram(const std::vector<Bucket>& buckets, Nanoseconds min, Nanoseconds max, double sum_ns);

  // `count` must not be 0.
  void Record(Nanoseconds duration, uint64_t count = 1) {
    duration = std::clamp(duration, Nanoseconds(0), kLongest);
    const size_t index = IndexOf(duration);
    if (index >= counts_.size()) counts_.resize((index | (kPerDoubling - 1)) + 1);
    counts_[index] += count;
    count_ += count;
    sum_ns_ += static_cast<double>(duration.count()) * static_cast<double>(count);
    min_ = std::min(min_, duration);
    max_ = std::max(max_, duration);
  }

  void Add(const Histogram& other);
  // Keeps the memory.
  void Clear();

  // These are exact, and 0 when nothing was recorded.
  uint64_t count() const { return count_; }
  double sum_ns() const { return sum_ns_; }
  double mean_ns() const { return count_ == 0 ? 0 : sum_ns_ / static_cast<double>(count_); }
  Nanoseconds min() const { return std::min(min_, max_); }
  Nanoseconds max() const { return max_; }

  // A duration that `percent` of those recorded do not exceed: never below the exact percentile,
  // and at most 0.1% above it.
  Nanoseconds Percentile(double percent) const;

  // Those that are not empty, in ascending order.
  std::vector<Bucket> Buckets() const;

  // HdrHistogram's percentile text format (.hgrm), in milliseconds.
  std::string ToHgrm() const;

 private:
  static constexpr int kPrecisionBits = 10;
  static constexpr size_t kPerDoubling = size_t{1} << kPrecisionBits;

  static size_t IndexOf(Nanoseconds duration) {
    const auto ns = static_cast<uint64_t>(duration.count());
    const size_t shift = std::bit_width(ns >> (kPrecisionBits + 1));
    return shift * kPerDoubling + (ns >> shift);
  }
  static size_t ShiftOf(size_t index) { return std::max<size_t>(index / kPerDoubling, 1) - 1; }
  static Nanoseconds HighestIn(size_t index);
  double StandardDeviationNs() const;

  std::vector<uint64_t> counts_;
  uint64_t count_ = 0;
  double sum_ns_ = 0;
  Nanoseconds min_ = kLongest;
  Nanoseconds max_{0};
};

}  // namespace flare::press
