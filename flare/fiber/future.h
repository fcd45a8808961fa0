// Waiting for a Future. A fiber is suspended meanwhile; a plain thread blocks.
#pragma once

#include <chrono>
#include <optional>
#include <type_traits>
#include <utility>

#include "flare/base/chrono.h"
#include "flare/base/future.h"

namespace flare {
namespace internal {

// Returns whether `future` is ready.
bool AwaitFuture(FutureCore& future, SteadyTime deadline);

}  // namespace internal

namespace fiber {

// Consumes `future`: returns its value, or throws its exception.
template <class T>
T BlockingGet(Future<T> future) {
  internal::AwaitFuture(internal::StateOf(future), internal::kNever);
  return internal::StateOf(future).Take();
}

template <class T>
T BlockingGet(Future<T>* future) {
  return BlockingGet(std::move(*future));
}

// Like BlockingGet, but returns a std::optional<T>, or a bool for a Future<>. If time runs out,
// that is empty and `*future` stays valid, so it can be waited for again.
template <class T, class Clock, class Unit>
[[nodiscard]] auto BlockingTryGet(Future<T>* future,
                                  std::chrono::time_point<Clock, Unit> deadline) {
  const bool ready =
      internal::AwaitFuture(internal::StateOf(*future), internal::ToDeadline(deadline));
  if constexpr (std::is_void_v<T>) {
    if (ready) BlockingGet(future);
    return ready;
  } else {
    return ready ? std::optional<T>(std::in_place, BlockingGet(future)) : std::nullopt;
  }
}

template <class T, class Rep, class Period>
[[nodiscard]] auto BlockingTryGet(Future<T>* future, std::chrono::duration<Rep, Period> timeout) {
  return BlockingTryGet(future, internal::TimeAfter(timeout));
}

// The same, but drops the future if time runs out.
template <class T, class TimeoutOrDeadline>
[[nodiscard]] auto BlockingTryGet(Future<T> future, TimeoutOrDeadline limit) {
  return BlockingTryGet(&future, limit);
}

}  // namespace fiber
}  // namespace flare
