#pragma once

namespace flare::fiber {

// Keeps the fiber on its thread, and the thread to the fiber, for code that needs its thread_locals
// across a wait. A wait in its scope costs a thread, as a blocking call does. Regions may nest. On
// a plain thread it does nothing.
//
// Holding a std::mutex has the same effect, so code under one needs no region.
class [[nodiscard]] PinnedRegion {
 public:
  PinnedRegion();
  ~PinnedRegion();

  PinnedRegion(const PinnedRegion&) = delete;
  PinnedRegion& operator=(const PinnedRegion&) = delete;
};

}  // namespace flare::fiber
