#pragma once

#include <atomic>

namespace flare::internal {

// Set by the scheduler, in the child, and never cleared.
inline std::atomic<bool> forked_from_runtime{false};

// Whether this process was forked from one whose runtime was up. It then has that runtime's objects
// and none of its threads, which may have held any lock and left any structure half changed. So
// every way into those objects, destructors included, asks this first.
inline bool InForkedChild() { return forked_from_runtime.load(std::memory_order_relaxed); }

}  // namespace flare::internal
