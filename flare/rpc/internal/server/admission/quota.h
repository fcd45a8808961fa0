// A server-wide limit that scheduling groups draw on without sharing a cache line.
//
// Every unit that is not taken lies in a purse: a group's, or the common one that they all start
// in. A group takes from its own purse and gives back to it. Only when that runs short does it lock
// and move a batch over from the others. Units are never made or lost and no purse goes below zero,
// so the limit is never exceeded; and none is stranded, so all of it can be used from one group.
#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

// Thread-safe.
class Quota {
 public:
  Quota(size_t limit, size_t groups);

  // Takes all of `amount`, or nothing.
  [[nodiscard]] bool Take(size_t group, size_t amount) {
    std::atomic<size_t>& purse = purses_[group].units;
    for (size_t units = purse.load(std::memory_order_relaxed); units >= amount;) {
      if (purse.compare_exchange_weak(units, units - amount, std::memory_order_relaxed))
        return true;
    }
    return TakeFromAll(group, amount);
  }

  void Give(size_t group, size_t amount) {
    purses_[group].units.fetch_add(amount, std::memory_order_relaxed);
  }

  size_t limit() const { return limit_; }
  // Exact only while nothing is being taken or given.
  size_t taken() const;

 private:
  struct alignas(kCacheLineBytes) Purse {
    std::atomic<size_t> units{0};
  };

  bool TakeFromAll(size_t group, size_t amount);

  const size_t limit_;
  const size_t batch_;
  std::vector<Purse> purses_;  // The common one is last.
  alignas(kCacheLineBytes) SpinLock lock_;
};

}  // namespace flare::internal
