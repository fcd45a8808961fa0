#include "flare/base/internal/buffer_block.h"

#include "flare/base/internal/thread_cache.h"

namespace flare::internal {
namespace {

// A thread keeps at most 256 KiB of small blocks and 512 KiB of medium ones.
using SmallCache = ThreadCache<sizeof(BufferBlock) + BufferBlock::kSmallBytes, 256>;
using MediumCache = ThreadCache<sizeof(BufferBlock) + BufferBlock::kMediumBytes, 16>;

}  // namespace

BufferBlock* BufferBlock::New(size_t bytes) {
  if (bytes <= kSmallBytes) return new (SmallCache::Allocate()) BufferBlock(kSmallBytes);
  if (bytes <= kMediumBytes) return new (MediumCache::Allocate()) BufferBlock(kMediumBytes);
  return new (::operator new(sizeof(BufferBlock) + kLargeBytes)) BufferBlock(kLargeBytes);
}

void BufferBlock::Delete() {
  if (capacity_ == kSmallBytes) return SmallCache::Free(this);
  if (capacity_ == kMediumBytes) return MediumCache::Free(this);
  ::operator delete(this);
}

}  // namespace flare::internal
