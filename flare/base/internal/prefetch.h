#pragma once

#include <cstddef>
#include <cstdint>

namespace flare::internal {

// Asks for `bytes` from `memory` on to be brought into the cache. They need not all be mapped.
inline void Prefetch(const void* memory, size_t bytes) {
  constexpr size_t kLineBytes = 64;
  const auto start = reinterpret_cast<uintptr_t>(memory);
#pragma GCC unroll 8
  for (size_t offset = 0; offset < bytes; offset += kLineBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + offset));
  }
}

}  // namespace flare::internal
