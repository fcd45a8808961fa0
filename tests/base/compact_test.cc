#include "flare/base/internal/compact.h"

#include <gtest/gtest.h>

#include <set>
#include <string>

namespace flare::internal {
namespace {

size_t PinnedBytes(const NoncontiguousBuffer& buffer) {
  std::set<BufferBlock*> blocks;
  for (const BufferSlice& slice : buffer) blocks.insert(slice.block);
  size_t bytes = 0;
  for (const BufferBlock* block : blocks) bytes += block->capacity();
  return bytes;
}

TEST(Compaction, PiecesOfManyBlocksPinABoundedMultipleOfTheirSize) {
  for (const size_t piece_bytes : {1, 100, 2048, 4096, 16'000, 16'384}) {
    for (const size_t block_bytes : {BufferBlock::kMediumBytes, BufferBlock::kLargeBytes}) {
      NoncontiguousBuffer kept;
      std::string expected;
      for (char letter = 'A'; letter <= 'z'; ++letter) {
        NoncontiguousBuffer block = CreateBufferSlow(std::string(block_bytes, letter));
        MoveCompactly(block, piece_bytes, &kept);
        EXPECT_EQ(block.ByteSize(), block_bytes - piece_bytes);
        expected.append(piece_bytes, letter);
      }
      EXPECT_EQ(FlattenSlow(kept), expected);
      EXPECT_LE(PinnedBytes(kept), 16 * kept.ByteSize() + BufferBlock::kSmallBytes) << piece_bytes;
    }
  }
}

TEST(Compaction, LargePiecesAreNotCopied) {
  NoncontiguousBuffer block = CreateBufferSlow(std::string(100'000, 'x'));
  const char* bytes = block.FirstContiguous().data();
  NoncontiguousBuffer kept;
  MoveCompactly(block, 16'384, &kept);
  EXPECT_EQ(kept.FirstContiguous().data(), bytes);
}

}  // namespace
}  // namespace flare::internal
