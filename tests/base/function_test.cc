#include "flare/base/internal/function.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <memory>

namespace flare::internal {
namespace {

int Twice(int n) { return 2 * n; }

TEST(Function, IsEmptyByDefaultAndFromANullPointer) {
  EXPECT_FALSE(Function<int(int)>());
  EXPECT_FALSE(Function<int(int)>(static_cast<int (*)(int)>(nullptr)));
  EXPECT_EQ(Function<int(int)>(Twice)(2), 4);
}

TEST(Function, PassesMoveOnlyArgumentsAndReferences) {
  const Function<int&(std::unique_ptr<int>, int&)> add = [](auto n, int& sum) -> int& {
    return sum += *n;
  };
  int sum = 1;
  EXPECT_EQ(&add(std::make_unique<int>(2), sum), &sum);
  EXPECT_EQ(sum, 3);
}

template <size_t kPaddingBytes>
void ExpectOwnsItsCallable() {
  const auto calls = std::make_shared<int>(0);
  Function<void()> first = [calls = calls, padding = std::array<char, kPaddingBytes>{1}] {
    *calls += padding[0];
  };
  Function<void()> second = [calls] {};
  second = std::move(first);
  EXPECT_EQ(calls.use_count(), 2);
  second();
  EXPECT_EQ(*calls, 1);
  second = nullptr;
  EXPECT_EQ(calls.use_count(), 1);
}

TEST(Function, OwnsASmallCallable) { ExpectOwnsItsCallable<1>(); }

TEST(Function, OwnsALargeCallable) { ExpectOwnsItsCallable<100>(); }

TEST(Function, StoresASmallCallableInsideItself) {
  struct Small {
    const void* operator()() const { return this; }
    std::array<void*, 3> words;
  };
  const Function<const void*()> function = Small{};
  EXPECT_GE(function(), static_cast<const void*>(&function));
  EXPECT_LT(function(), static_cast<const void*>(&function + 1));
}

TEST(Function, AlignsAnOveralignedCallable) {
  struct alignas(64) Aligned {
    uintptr_t operator()() const { return reinterpret_cast<uintptr_t>(this); }
  };
  EXPECT_EQ(Function<uintptr_t()>(Aligned())() % 64, 0U);
}

}  // namespace
}  // namespace flare::internal
