#include "flare/fiber/pinned_region.h"

#include "flare/fiber/internal/context/thread_ties.h"

namespace flare::fiber {

PinnedRegion::PinnedRegion() { ++internal::TiesOfThisThread().pins; }

PinnedRegion::~PinnedRegion() { --internal::TiesOfThisThread().pins; }

}  // namespace flare::fiber
