#include "flare/init/internal/allocator.h"

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "flare/fiber/internal/placement/mallctl.h"

extern "C" {

// jemalloc reads this before main, unless the program has its own. By default it gives a block of
// over 8 MiB back to the kernel at once, and faulting it in again doubles the cost of such a call.
//
// Heap profiles can be switched on later only if they are prepared now. While they are off, each
// thread still counts down to its next sample, so a long period would keep it out of a short one.
[[gnu::weak]] const char* malloc_conf =
    "oversize_threshold:0,prof:true,prof_active:false,lg_prof_sample:17";
}

namespace flare::internal {
namespace {

// Otherwise freed pages go back only in the course of later allocations, so a server that falls
// idle after a burst would keep them for ever.
void ReturnFreedMemoryWhileIdle() {
  const char* settings = getenv("MALLOC_CONF");  // NOLINT(concurrency-mt-unsafe): before threads.
  if (settings && strstr(settings, "background_thread")) return;
  WriteMallctl("max_background_threads", size_t{1});
  WriteMallctl("background_thread", true);
}

// jemalloc 5.3 makes its first arena before it applies the option.
void ApplyOversizeThreshold() {
  if (ReadMallctl<size_t>("opt.oversize_threshold") == 0)
    WriteMallctl("arena.0.oversize_threshold", SIZE_MAX);
}

}  // namespace

void TuneAllocator() {
  if (!mallctl) return;
  ReturnFreedMemoryWhileIdle();
  ApplyOversizeThreshold();
}

}  // namespace flare::internal
