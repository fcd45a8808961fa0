#pragma once

#include <string>
#include <type_traits>

// At namespace scope: gives a flag a new default, which the command line still beats.
//
//   FLARE_OVERRIDE_FLAG(flare_fiber_stack_size, 16 << 20);
//   FLARE_OVERRIDE_FLAG(logtostderr, true);
#define FLARE_OVERRIDE_FLAG(name, value) \
  static const ::flare::internal::FlagOverride flare_override_of_##name(#name, value)

namespace flare::internal {

struct FlagOverride {
  FlagOverride(const char* name, std::string value);

  template <class Number>
  requires std::is_arithmetic_v<Number> FlagOverride(const char* name, Number value)
      : FlagOverride(name, std::to_string(value)) {}
};

}  // namespace flare::internal
