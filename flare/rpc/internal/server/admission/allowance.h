// A limit that may change at any time, and that scheduling groups count against apart.
//
// Each group counts what it holds, and is given a share of the limit in proportion to that. Within
// its share, it looks no further. Beyond it, it adds up what all groups hold, so no part of the
// limit is stranded. Unlike a Quota, it is not exact: a group that has gone beyond its share does
// not stop the others from filling theirs, until the limit is next set.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

// Thread-safe.
class Allowance {
 public:
  static constexpr size_t kNone = SIZE_MAX;

  explicit Allowance(size_t groups) : parts_(groups) {}

  // Whether less than the limit is held.
  bool HasRoom(size_t group) const {
    const Part& part = parts_[group];
    return part.held.load(std::memory_order_relaxed) < part.share.load(std::memory_order_relaxed) ||
           held() < limit();
  }
  void Take(size_t group, size_t amount) {
    parts_[group].held.fetch_add(amount, std::memory_order_relaxed);
  }
  // In the group that took it.
  void Give(size_t group, size_t amount) {
    parts_[group].held.fetch_sub(amount, std::memory_order_relaxed);
  }

  size_t held() const;
  size_t limit() const { return limit_.load(std::memory_order_relaxed); }
  void SetLimit(size_t limit);

 private:
  struct alignas(kCacheLineBytes) Part {
    std::atomic<size_t> held{0};
    std::atomic<size_t> share{kNone};
  };

  std::vector<Part> parts_;
  std::atomic<size_t> limit_{kNone};
};

}  // namespace flare::internal
