#include "flare/rpc/internal/server/admission/quota.h"

#include <algorithm>

namespace flare::internal {
namespace {

constexpr size_t kBatchesPerGroup = 16;  // In a fair share of the limit.
constexpr size_t kShut = ~(SIZE_MAX / 2);

}  // namespace

Quota::Quota(size_t limit, size_t groups) : purses_(groups + 1) { SetLimit(limit); }

size_t Quota::InPurses() const {
  size_t units = 0;
  for (const Purse& purse : purses_) units += purse.units.load() & ~kShut;
  return units;
}

// The purses come first, and units cease to exist before they leave one. So units that are being
// destroyed never seem to be taken.
size_t Quota::taken() const {
  const size_t left = InPurses();
  const size_t existing = existing_.load();
  return existing - std::min(existing, left);
}

void Quota::SetLimit(size_t limit) {
  const SpinGuard guard(lock_);
  limit_ = limit;
  if (const size_t existing = existing_; limit > existing) {
    purses_.back().units += limit - existing;
    existing_ = limit;
  }
  for (Purse& purse : purses_) purse.units |= kShut;
  DestroyExcess();
}

bool Quota::DestroyExcess() {
  for (Purse& purse : purses_) {
    const size_t destroyed = std::min(existing_ - limit(), purse.units & ~kShut);
    existing_ -= destroyed;
    purse.units -= destroyed;
  }
  if (existing_ > limit()) return false;
  for (Purse& purse : purses_) purse.units &= ~kShut;
  return true;
}

bool Quota::TakeFromAll(size_t group, size_t amount) {
  if (left() < amount) return false;  // So that a refusal writes nothing.
  const SpinGuard guard(lock_);
  if (existing_ > limit() && !DestroyExcess()) return false;
  const size_t batch = limit() / (purses_.size() - 1) / kBatchesPerGroup;
  size_t gathered = 0;
  for (size_t i = purses_.size(); i-- > 0 && gathered < amount;) {
    std::atomic<size_t>& purse = purses_[i].units;
    const size_t needed = amount - gathered;
    size_t units = purse.load(std::memory_order_relaxed);
    size_t moved = 0;
    do {
      // Half stays behind, or units in transit could make the quota look used up.
      moved = units <= needed ? units : needed + std::min(batch, (units - needed) / 2);
    } while (!purse.compare_exchange_weak(units, units - moved, std::memory_order_relaxed));
    gathered += moved;
  }
  const bool enough = gathered >= amount;
  Give(group, enough ? gathered - amount : gathered);
  return enough;
}

}  // namespace flare::internal
