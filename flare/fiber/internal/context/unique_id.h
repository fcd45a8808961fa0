#pragma once

#include <cstdint>

namespace flare::internal {

// A thread takes this many consecutive ids at a time, so that threads rarely touch a shared line.
inline constexpr uint64_t kIdsPerBlock = 1 << 16;

// Never 0, and never the same twice in a process.
uint64_t NewUniqueId();

}  // namespace flare::internal
