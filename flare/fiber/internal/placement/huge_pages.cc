#include "flare/fiber/internal/placement/huge_pages.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "flare/base/internal/text.h"

namespace flare::internal {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr size_t kMinPageBytes = 4096;
// More than the C library usually keeps above a thread's descriptor, and than madvise needs of the
// stack.
constexpr size_t kMarginBytes = size_t{16} * 1024;

size_t DefaultStackBytes() {
  pthread_attr_t attributes;
  size_t bytes = 0;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  return bytes;
}

char* PageOf(char* address, size_t page_bytes = getpagesize()) {
  return address - reinterpret_cast<uintptr_t>(address) % page_bytes;
}

// For whole pages, and no more than a huge one.
bool IsAllResident(char* begin, const char* end) {
  std::array<unsigned char, kHugePageBytes / kMinPageBytes> pages{};
  return mincore(begin, end - begin, pages.data()) == 0 &&
         std::all_of(pages.begin(), pages.begin() + (end - begin) / getpagesize(),
                     [](unsigned char state) { return (state & 1) != 0; });
}

}  // namespace

bool HugePagesAreAlwaysOn() {
  static const bool always = [] {
    const Expected<std::string> setting =
        ReadFile("/sys/kernel/mm/transparent_hugepage/enabled", 1);
    return setting && setting->find("[always]") != std::string::npos;
  }();
  return always;
}

// glibc keeps a thread's descriptor at the top of its stack. pthread_getattr_np would tell as much,
// but it allocates, and so would give an arena to a thread that may never need one.
//
// So `bottom` is a guess. It is too low if the program has just raised the default size, or if much
// thread-local data lies above the descriptor, as on ARM. But a stack's guard is never resident, so
// a resident range that ends in this stack lies wholly in it.
void KeepStackOnSmallPages() {
  char* const top = reinterpret_cast<char*>(pthread_self());  // NOLINT(performance-no-int-to-ptr)
  char* const bottom = PageOf(top - DefaultStackBytes() + kMarginBytes) + getpagesize();
  char* const unused = PageOf(static_cast<char*>(__builtin_frame_address(0)) - kMarginBytes);
  if (unused <= bottom || unused >= top) return;
  madvise(bottom, top - bottom, MADV_NOHUGEPAGE);
  char* const begin = std::max(bottom, PageOf(unused - 1, kHugePageBytes));
  if (!IsAllResident(begin, unused)) return;
  // MADV_DONTNEED alone would unmap that part of a huge page, but free it only under pressure.
  madvise(begin, unused - begin, MADV_FREE);
  madvise(begin, unused - begin, MADV_DONTNEED);
}

}  // namespace flare::internal
