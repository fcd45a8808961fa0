#include "flare/init/internal/allocator.h"

#include <cstddef>
#include <cstdlib>
#include <cstring>

// NOLINTNEXTLINE(readability-identifier-naming): jemalloc's, and null without it.
extern "C" [[gnu::weak]] int mallctl(const char*, void*, size_t*, void*, size_t);

namespace flare::internal {

void ReturnFreedMemoryWhileIdle() {
  const char* settings = getenv("MALLOC_CONF");  // NOLINT(concurrency-mt-unsafe): before threads.
  if (!mallctl || (settings && strstr(settings, "background_thread"))) return;
  size_t threads = 1;
  mallctl("max_background_threads", nullptr, nullptr, &threads, sizeof threads);
  bool on = true;
  mallctl("background_thread", nullptr, nullptr, &on, sizeof on);
}

}  // namespace flare::internal
