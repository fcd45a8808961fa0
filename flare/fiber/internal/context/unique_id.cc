#include "flare/fiber/internal/context/unique_id.h"

#include <atomic>

#include "flare/base/internal/thread_local.h"

namespace flare::internal {

FLARE_INTERNAL_OPAQUE uint64_t NewUniqueId() {
  static constinit std::atomic<uint64_t> next_block{kIdsPerBlock};
  static constinit thread_local uint64_t next = 0;
  if (next % kIdsPerBlock == 0)
    next = next_block.fetch_add(kIdsPerBlock, std::memory_order_relaxed);
  return next++;
}

}  // namespace flare::internal
