#pragma once

#include <cstdint>
#include <random>

#include "flare/base/chrono.h"
#include "tools/press/load/stages.h"

namespace flare::press {

// When the calls of one lane of an open loop are due. It depends on nothing that the server does.
// The lanes together follow the curve: evenly, by taking turns, or as a Poisson process.
class Schedule {
 public:
  struct Plan {
    SteadyTime start;
    RateCurve curve;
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

  Plan plan_;
  std::mt19937_64 random_;
  double position_ = 0;  // In calls of all lanes since the start, so that rounding does not add up.
  SteadyTime due_;
};

}  // namespace flare::press
