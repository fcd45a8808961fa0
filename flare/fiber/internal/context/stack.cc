#include "flare/fiber/internal/context/stack.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "flare/base/internal/system_calls.h"

namespace flare::internal {
namespace {

// The nth page beyond the shallow part, from 1. Null if the stack ends before it.
char* DeepPage(const Stack& stack, size_t n) {
  const size_t depth = Stack::kShallowBytes + n * getpagesize();
  return depth <= stack.size ? stack.top() - depth : nullptr;
}

}  // namespace

// A page that was never written reads as the kernel's one page of zeros. Every short blocking call
// pays for this, so it reads only enough to meet any but a large frame.
bool Stack::LooksDeep() const {
  static constexpr std::array<char, 256> kZeros{};
  const char* page = DeepPage(*this, 1);
  return page && memcmp(page, kZeros.data(), kZeros.size()) != 0;
}

// Not of the first page, which counts as resident once LooksDeep has read it.
bool Stack::IsDeep() const {
  char* page = DeepPage(*this, 2);
  unsigned char resident = 0;
  return page && mincore(page, 1, &resident) == 0 && (resident & 1);
}

void Stack::Trim() const { System().madvise(bottom, size - kShallowBytes, MADV_DONTNEED); }

}  // namespace flare::internal
