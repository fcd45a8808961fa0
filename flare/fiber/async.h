#pragma once

#include <tuple>
#include <type_traits>
#include <utility>

#include "flare/base/future.h"
#include "flare/fiber/fiber.h"

namespace flare::fiber {

// Runs `function(args...)` on a new fiber, on copies of both, and returns a Future of what it
// returns or throws. If that is itself a Future<T>, the result is a Future<T>. Dropping the future
// neither waits for the fiber nor stops it. It keeps the deadline and the cancellation of the call
// that it works for, unlike a detached Fiber.
template <class F, class... Args>
requires std::is_invocable_v<F, Args...>
auto Async(F function, Args... args) {
  auto call = [function = std::move(function),
               bound = std::tuple<Args...>(std::move(args)...)]() mutable {
    return std::apply(std::move(function), std::move(bound));
  };
  internal::PromiseFor<decltype(call)> promise;
  auto future = promise.GetFuture();
  auto run = [call = std::move(call), promise = std::move(promise)]() mutable {
    internal::Fulfil(promise, call);
  };
  auto* task = new internal::FiberTaskFor<decltype(run)>(std::move(run));
  internal::Post(task);
  task->Detach();
  return future;
}

}  // namespace flare::fiber
