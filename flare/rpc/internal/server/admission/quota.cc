#include "flare/rpc/internal/server/admission/quota.h"

#include <algorithm>

namespace flare::internal {
namespace {

constexpr size_t kBatchesPerGroup = 16;  // In a fair share of the limit.

}  // namespace

Quota::Quota(size_t limit, size_t groups)
    : limit_(limit), batch_(limit / groups / kBatchesPerGroup), purses_(groups + 1) {
  purses_.back().units = limit;
}

size_t Quota::taken() const {
  size_t left = limit_;
  for (const Purse& purse : purses_) {
    left -= std::min(left, purse.units.load(std::memory_order_relaxed));
  }
  return left;
}

bool Quota::TakeFromAll(size_t group, size_t amount) {
  if (limit_ - taken() < amount) return false;  // So that a refusal writes nothing.
  const SpinGuard guard(lock_);
  size_t gathered = 0;
  for (size_t i = purses_.size(); i-- > 0 && gathered < amount;) {
    std::atomic<size_t>& purse = purses_[i].units;
    const size_t needed = amount - gathered;
    size_t units = purse.load(std::memory_order_relaxed);
    size_t moved = 0;
    do {
      // Half stays behind, or units in transit could make the quota look used up.
      moved = units <= needed ? units : needed + std::min(batch_, (units - needed) / 2);
    } while (!purse.compare_exchange_weak(units, units - moved, std::memory_order_relaxed));
    gathered += moved;
  }
  const bool enough = gathered >= amount;
  Give(group, enough ? gathered - amount : gathered);
  return enough;
}

}  // namespace flare::internal
