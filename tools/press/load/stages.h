// Load that changes over time.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "tools/press/report/histogram.h"
#include "tools/press/report/result.pb.h"
#include "tools/press/text.h"

namespace flare::press {

// A search goes no higher, and no rate that the user gives: calls a second.
inline constexpr double kMaxRate = 1e8;
inline constexpr double kLongestS =
    1e8;  // Three years: far from overflowing a count of nanoseconds.

// Reads a list such as "10s@100, 30s@100..1000, 5s@200..1000x5" into the stages of `settings`, and
// makes its duration their sum and its rate their mean.
Status ParseStages(std::string_view list, Settings& settings);

// How many calls are due by when. Times count from the start of the warm-up, which has the rate
// with which the first stage begins. Without stages, the rate never changes.
class RateCurve {
 public:
  explicit RateCurve(const Settings& settings);

  double CallsBy(double ns) const;
  // When that many have been due. Beyond the last stage, a time that no run reaches.
  double NanosecondsOf(double calls) const;

 private:
  struct Leg {
    double start_ns;
    double calls_before;
    double rate;   // At its start, in calls a second,
    double slope;  // and how much that grows in a second.
  };

  std::vector<Leg> legs_;
};

// The calls that were due within one short time: too few for a histogram.
struct Slice {
  static constexpr std::chrono::milliseconds kLength{100};

  double calls = 0;
  double errors = 0;
  double sum_ns = 0;
};

// Gives a `recovery` to each stage of `result` that follows a spike: a steady one, with nothing but
// higher load between it and an earlier steady one. `slices` are numbered from the window's start.
//
// Service is normal from the first moment after which a second's slices all look like that earlier
// stage: their mean latency is within twice its mean or else its p99, and their errors within one
// point of its own, and at most half.
void JudgeRecoveries(const std::map<int64_t, Slice>& slices, Result& result);

}  // namespace flare::press
