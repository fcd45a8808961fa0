#include "flare/fiber/internal/placement/huge_pages.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "flare/base/internal/text.h"

namespace flare::internal {
namespace {

// More than the C library keeps above a thread's descriptor, and than madvise needs of the stack.
constexpr size_t kMarginBytes = size_t{16} * 1024;

size_t DefaultStackBytes() {
  pthread_attr_t attributes;
  size_t bytes = 0;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  return bytes;
}

char* PageOf(char* address) {
  return address - reinterpret_cast<uintptr_t>(address) % getpagesize();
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
void KeepStackOnSmallPages() {
  if (!HugePagesAreAlwaysOn()) return;
  char* const top = reinterpret_cast<char*>(pthread_self());  // NOLINT(performance-no-int-to-ptr)
  char* const bottom = PageOf(top - DefaultStackBytes() + kMarginBytes) + getpagesize();
  char* const unused = PageOf(static_cast<char*>(__builtin_frame_address(0)) - kMarginBytes);
  if (unused <= bottom || unused >= top) return;
  madvise(bottom, top - bottom, MADV_NOHUGEPAGE);
  // MADV_DONTNEED alone would unmap that part of a huge page, but free it only under pressure.
  madvise(bottom, unused - bottom, MADV_FREE);
  madvise(bottom, unused - bottom, MADV_DONTNEED);
}

}  // namespace flare::internal
