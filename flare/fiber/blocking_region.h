#pragma once

namespace flare::fiber {

// Says that the code in its scope blocks its thread. It is never needed: the runtime finds a
// blocked worker within a millisecond. It saves the worker's other calls that wait, at the price of
// a thread wake-up. Regions may nest. On a plain thread it does nothing.
class [[nodiscard]] BlockingRegion {
 public:
  BlockingRegion();
  ~BlockingRegion();

  BlockingRegion(const BlockingRegion&) = delete;
  BlockingRegion& operator=(const BlockingRegion&) = delete;

 private:
  bool outermost_;
};

}  // namespace flare::fiber
