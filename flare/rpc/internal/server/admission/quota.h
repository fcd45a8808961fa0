// A server-wide limit that scheduling groups draw on without sharing a cache line.
//
// Every unit that is not taken lies in a purse: a group's, or the common one that they all start
// in. A group takes from its own purse and gives back to it. Only when that runs short does it lock
// and move a batch over from the others. Units are never made or lost and no purse goes below zero,
// so the limit is never exceeded; and none is stranded, so all of it can be used from one group.
//
// Only a new limit makes units, or destroys them. While more exist than a lowered limit allows, the
// purses are *shut*: units come back to them, but whoever wants one must lock, and first destroy
// the excess. A shut purse has its top bit set, so that it looks overdrawn.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

// Thread-safe. Limits and amounts are below half of SIZE_MAX.
class Quota {
 public:
  Quota(size_t limit, size_t groups);

  // Takes all of `amount`, or nothing.
  [[nodiscard]] bool Take(size_t group, size_t amount) {
    std::atomic<size_t>& purse = purses_[group].units;
    for (size_t units = purse.load(std::memory_order_relaxed);
         static_cast<ptrdiff_t>(units) >= static_cast<ptrdiff_t>(amount);) {
      if (purse.compare_exchange_weak(units, units - amount, std::memory_order_relaxed))
        return true;
    }
    return TakeFromAll(group, amount);
  }

  void Give(size_t group, size_t amount) {
    purses_[group].units.fetch_add(amount, std::memory_order_relaxed);
  }

  size_t limit() const { return limit_.load(std::memory_order_relaxed); }
  // What has been taken stays so, even beyond the new limit.
  void SetLimit(size_t limit);
  // Exact only while nothing is being taken or given.
  size_t taken() const;
  size_t left() const {
    const size_t used = taken();
    return std::max(limit(), used) - used;
  }

 private:
  struct alignas(kCacheLineBytes) Purse {
    std::atomic<size_t> units{0};
  };

  bool TakeFromAll(size_t group, size_t amount);
  size_t InPurses() const;
  // With the purses shut. If there is no excess left, it opens them and returns true.
  bool DestroyExcess();

  std::atomic<size_t> limit_{0};
  std::atomic<size_t> existing_{0};  // Taken, or in a purse.
  std::vector<Purse> purses_;        // The common one is last.
  alignas(kCacheLineBytes) SpinLock lock_;
};

}  // namespace flare::internal
