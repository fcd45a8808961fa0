// Like std::this_thread, but other fibers have the thread meanwhile. On a plain thread, under a
// std::mutex or the like, and in a PinnedRegion, sleeping and yielding act on the thread.
#pragma once

#include <chrono>
#include <cstdint>

#include "flare/base/chrono.h"

namespace flare::this_fiber {

// Lets the fibers that are ready run first.
void Yield();

void SleepUntil(SteadyTime deadline);

template <class Clock, class Unit>
void SleepUntil(std::chrono::time_point<Clock, Unit> deadline) {
  SleepUntil(internal::ToDeadline(deadline));
}

template <class Rep, class Period>
void SleepFor(std::chrono::duration<Rep, Period> delay) {
  SleepUntil(internal::TimeAfter(delay));
}

// The caller's Fiber::Id. Plain threads have one too.
uint64_t GetId();

}  // namespace flare::this_fiber
