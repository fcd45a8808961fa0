#pragma once

#include <array>
#include <string_view>

#include "flare/fiber/internal/sched/task.h"

namespace flare::internal {

// F as the compiler spells it, with a null at the end.
template <class F>
constexpr auto NameOfType() {
  constexpr std::string_view kSignature = __PRETTY_FUNCTION__;  // "... [with F = int]"
  constexpr std::string_view kName = kSignature.substr(kSignature.find("F = ") + 4);
  std::array<char, kName.size()> name{};
  kName.copy(name.data(), kName.size() - 1);
  return name;
}

template <class F>
inline constexpr auto kNameOfType = NameOfType<F>();

// One profile for each type of callable, so that a slow lambda does not taint the others.
template <class F>
inline constinit TaskProfile callable_profile{kNameOfType<F>.data()};

// Marks a callable of the framework's own, whose fibers run even while handlers hold every thread.
template <class F>
F Essential(F callable) {
  callable_profile<F>.MakeEssential();
  return callable;
}

}  // namespace flare::internal
