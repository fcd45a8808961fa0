#include "flare/base/buffer.h"

#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <random>

namespace flare {
namespace {

TEST(Buffer, CutsAndCopiesShareTheirBytes) {
  NoncontiguousBuffer buffer = CreateBufferSlow("hello world");
  const char* bytes = buffer.FirstContiguous().data();
  const NoncontiguousBuffer copy = buffer;
  EXPECT_EQ(copy.FirstContiguous().data(), bytes);
  EXPECT_EQ(buffer.Cut(6).FirstContiguous().data(), bytes);
  EXPECT_EQ(buffer.FirstContiguous().data(), bytes + 6);
}

TEST(Buffer, BuilderJoinsPiecesInOrder) {
  NoncontiguousBufferBuilder builder;
  builder.Append("a");
  builder.Append(CreateBufferSlow("bc"));
  builder.Append('d');
  EXPECT_EQ(FlattenSlow(builder.DestructiveGet(), 3), "abc");
}

// Buffers that share blocks must never see each other's writes.
TEST(Buffer, BehavesLikeAStringWhateverIsDoneToIt) {
  std::minstd_rand random(1);
  std::array<NoncontiguousBuffer, 3> buffers;
  std::array<std::string, 3> strings;
  for (int step = 0; step < 5000; ++step) {
    const size_t a = random() % 3;
    const size_t b = (a + 1 + random() % 2) % 3;
    const size_t some = random() % (strings[a].size() + 1);
    const std::string fresh(random() % (1 << (random() % 17)), static_cast<char>(step));
    switch (random() % 6) {
      case 0:
        buffers[a].Append(fresh);
        strings[a] += fresh;
        break;
      case 1: {
        const std::span<char> space = buffers[a].Reserve(1 + random() % 5000);
        const size_t used = fresh.copy(space.data(), space.size());
        buffers[a].Commit(used);
        strings[a].append(fresh, 0, used);
        break;
      }
      case 2:
        buffers[b].Append(buffers[a].Cut(some));
        strings[b].append(strings[a], 0, some);
        strings[a].erase(0, some);
        break;
      case 3:
        buffers[a].Skip(some);
        strings[a].erase(0, some);
        break;
      case 4:
        buffers[b] = buffers[a];
        strings[b] = strings[a];
        break;
      default:
        buffers[b] = std::exchange(buffers[a], {});
        strings[b] = std::exchange(strings[a], {});
    }
    for (size_t i = 0; i < 3; ++i) {
      ASSERT_EQ(buffers[i].ByteSize(), strings[i].size()) << step;
      ASSERT_TRUE(FlattenSlow(buffers[i]) == strings[i]) << step;
      for (const auto& slice : buffers[i]) ASSERT_GT(slice.size(), 0) << step;
    }
  }
}

}  // namespace
}  // namespace flare
