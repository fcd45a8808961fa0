#include "flare/rpc/internal/server/admission/allowance.h"

#include <algorithm>

namespace flare::internal {

size_t Allowance::held() const {
  size_t total = 0;
  for (const Part& part : parts_) total += part.held.load(std::memory_order_relaxed);
  return total;
}

void Allowance::SetLimit(size_t limit) {
  if (limit == kNone && this->limit() == kNone) return;
  limit_.store(limit, std::memory_order_relaxed);
  // Each group counts as holding one more, so that idle groups get equal shares.
  const auto total = static_cast<double>(held() + parts_.size());
  for (Part& part : parts_) {
    const auto weight = static_cast<double>(part.held.load(std::memory_order_relaxed) + 1);
    const double share = static_cast<double>(limit) * std::min(weight / total, 1.0);
    part.share.store(limit == kNone ? kNone : static_cast<size_t>(share),
                     std::memory_order_relaxed);
  }
}

}  // namespace flare::internal
