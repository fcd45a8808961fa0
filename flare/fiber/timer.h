// Timers. Each run of a callback has a fiber of its own, so it may wait. A callback takes either
// nothing or its timer's id, and must not throw. Any thread may set one while the runtime is up.
// Those that are left when it ends never run again, and may still be killed.
#pragma once

#include <chrono>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "flare/base/chrono.h"
#include "flare/base/internal/function.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/callable_profile.h"

namespace flare {
namespace internal {

// A zero `interval` makes a one-shot timer.
uint64_t StartTimer(SteadyTime first, Duration interval, TaskProfile* profile,
                    Function<void(uint64_t)> callback);

template <class F>
uint64_t StartTimer(SteadyTime first, Duration interval, F callback) {
  auto run = [callback = std::move(callback)]([[maybe_unused]] uint64_t id) mutable {
    if constexpr (std::is_invocable_v<F&>) {
      callback();
    } else {
      callback(id);
    }
  };
  return StartTimer(first, interval, &callable_profile<F>, std::move(run));
}

}  // namespace internal

namespace fiber {

// Never 0, and never reused.
using TimerId = uint64_t;

// Runs `callback` once, at `time`. The timer needs no killing afterwards.
template <class Clock, class Unit, class F>
TimerId SetTimer(std::chrono::time_point<Clock, Unit> time, F callback) {
  return internal::StartTimer(internal::ToDeadline(time), {}, std::move(callback));
}

// Runs `callback` at `first`, and then every `interval`, which must be positive, until it is
// killed. Runs never overlap: ticks that pass during one are skipped.
template <class Clock, class Unit, class Rep, class Period, class F>
TimerId SetTimer(std::chrono::time_point<Clock, Unit> first,
                 std::chrono::duration<Rep, Period> interval, F callback) {
  FLARE_CHECK(interval > interval.zero(), "a periodic timer needs a positive interval");
  const auto saturated = internal::TimeAfter(interval, SteadyTime()).time_since_epoch();
  return internal::StartTimer(internal::ToDeadline(first), saturated, std::move(callback));
}

// Runs `callback` every `interval`, starting one interval from now.
template <class Rep, class Period, class F>
TimerId SetTimer(std::chrono::duration<Rep, Period> interval, F callback) {
  return SetTimer(internal::TimeAfter(interval), interval, std::move(callback));
}

// Stops further runs from beginning, and returns whether there would have been any. It does not
// wait for a run that has begun. An id whose timer is gone is harmless.
bool KillTimer(TimerId id);

// Also waits until the callback has returned and is destroyed, so that what it uses can be. Hold no
// lock that the callback takes. Called by the callback itself, it does not wait.
bool KillTimerAndWait(TimerId id);

}  // namespace fiber
}  // namespace flare
