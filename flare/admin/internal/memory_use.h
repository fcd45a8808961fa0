#pragma once

#include <unistd.h>

#include <fstream>
#include <optional>

namespace flare::internal {

struct MemoryUse {
  double mapped_bytes = 0;
  double resident_bytes = 0;
};

// Of this process. Empty without /proc.
inline std::optional<MemoryUse> ReadMemoryUse() {
  double mapped_pages = 0;
  double resident_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages)) return std::nullopt;
  return MemoryUse{mapped_pages * getpagesize(), resident_pages * getpagesize()};
}

}  // namespace flare::internal
