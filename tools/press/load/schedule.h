#pragma once

#include <cstdint>
#include <random>

#include "flare/base/chrono.h"

namespace flare::press {

// When the calls of one lane of an open loop are due. It depends on nothing that the server does.
// The lanes together make `rate` calls a second: evenly, by taking turns, or as a Poisson process.
class Schedule {
 public:
  struct Plan {
    SteadyTime start;
    double rate = 0;
    bool poisson = false;
    uint64_t seed = 0;
    uint32_t lanes = 1;
  };

  Schedule(const Plan& plan, uint32_t lane);

  SteadyTime due() const { return due_; }
  void Advance();

  // Moves past the calls that are due before `time`, in constant time, and returns their number.
  uint64_t SkipTo(SteadyTime time);

 private:
  void MoveBy(double gaps);
  double NextGap();

  SteadyTime start_;
  double gap_ns_;  // Between two calls of this lane, on average.
  bool poisson_;
  std::mt19937_64 random_;
  double position_ = 0;  // In gaps since the start, so that rounding does not add up.
  SteadyTime due_;
};

}  // namespace flare::press
