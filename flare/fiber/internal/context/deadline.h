#pragma once

#include <chrono>

#include "flare/base/chrono.h"

namespace flare::internal {

inline SteadyTime ToDeadline(SteadyTime time) { return time; }

// The steady time at which `time` is now expected, or kNever if that is out of range. A later jump
// of its clock does not move the deadline.
template <class Clock, class Unit>
SteadyTime ToDeadline(std::chrono::time_point<Clock, Unit> time) {
  using Wide = std::chrono::duration<long double, std::nano>;  // Holds any count of any unit.
  const Wide delay = Wide(time.time_since_epoch()) - Wide(Clock::now().time_since_epoch());
  return TimeAfter(delay);
}

}  // namespace flare::internal
