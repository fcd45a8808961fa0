#pragma once

#include <chrono>
#include <ctime>

namespace flare {

using SteadyTime = std::chrono::steady_clock::time_point;

// The clock of every deadline and timer. It does not jump when the wall clock does.
inline SteadyTime ReadSteadyClock() {
  timespec now;  // As steady_clock::now() does, without a detour through its library.
  clock_gettime(CLOCK_MONOTONIC, &now);
  return SteadyTime(std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec));
}

namespace internal {

using Duration = std::chrono::steady_clock::duration;

inline constexpr SteadyTime kNever = SteadyTime::max();

// The time `delay` from `now`, or kNever where that would overflow.
template <class Rep, class Period>
SteadyTime TimeAfter(std::chrono::duration<Rep, Period> delay, SteadyTime now = ReadSteadyClock()) {
  using Seconds = std::chrono::duration<double>;
  constexpr std::chrono::hours kCentury{100 * 365 * 24};
  if (delay <= delay.zero()) return now;
  if (Seconds(delay) >= kCentury) return kNever;
  return now + std::chrono::ceil<Duration>(delay);
}

inline SteadyTime ToDeadline(SteadyTime time) { return time; }

// The steady time at which `time` is now expected, or kNever if that is out of range. A later jump
// of its clock does not move the deadline.
template <class Clock, class Unit>
SteadyTime ToDeadline(std::chrono::time_point<Clock, Unit> time) {
  using Wide = std::chrono::duration<long double, std::nano>;  // Holds any count of any unit.
  const Wide delay = Wide(time.time_since_epoch()) - Wide(Clock::now().time_since_epoch());
  return TimeAfter(delay);
}

}  // namespace internal
}  // namespace flare
