#pragma once

#include "flare/fiber/internal/sched/task.h"

namespace flare::internal {

// Text in which the compiler spells out F.
template <class F>
constexpr const char* Callable() {
  return __PRETTY_FUNCTION__;
}

// One profile for each type of callable, so that a slow lambda does not taint the others.
template <class F>
inline constinit TaskProfile callable_profile{Callable<F>()};

}  // namespace flare::internal
