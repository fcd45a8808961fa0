#include "flare/fiber/internal/context/stack.h"

#include <sys/mman.h>
#include <unistd.h>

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

// A page that was never written reads as the kernel's one page of zeros, which is in the cache.
bool Stack::LooksDeep() const {
  const char* page = DeepPage(*this, 1);
  return page && (page[0] != 0 || memcmp(page, page + 1, getpagesize() - 1) != 0);
}

// Not of the first page, which counts as resident once LooksDeep has read it.
bool Stack::IsDeep() const {
  char* page = DeepPage(*this, 2);
  unsigned char resident = 0;
  return page && mincore(page, 1, &resident) == 0 && (resident & 1);
}

void Stack::Trim() const { System().madvise(bottom, size - kShallowBytes, MADV_DONTNEED); }

}  // namespace flare::internal
