#pragma once

#include <chrono>

namespace flare {

using SteadyTime = std::chrono::steady_clock::time_point;

// The clock of every deadline and timer. It does not jump when the wall clock does.
inline SteadyTime ReadSteadyClock() { return std::chrono::steady_clock::now(); }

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

}  // namespace internal
}  // namespace flare
