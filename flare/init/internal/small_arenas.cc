#include "flare/init/internal/small_arenas.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>

#include "flare/fiber/internal/placement/address_space.h"
#include "flare/fiber/internal/placement/huge_pages.h"
#include "flare/fiber/internal/placement/mallctl.h"

namespace flare::internal {
namespace {

// jemalloc gives each thread an arena of its own, up to four for each CPU. An arena begins with two
// mappings of 2 MiB, one for its records and one for blocks, of which a worker touches a few pages.
// Each further mapping is larger than the last. So those from this size on belong to a heap that
// has grown, and are left to the kernel. `thp:never` would take huge pages from those too.
constexpr size_t kGrownMappingBytes = size_t{4} << 20;

// An arena's records are mapped before its thread can have a say, so the arena must be made ahead:
// a new thread takes the first that no thread has. These few are for other threads that may start
// between two workers, such as the log's.
constexpr unsigned kArenasAhead = 4;

// Addresses for the small mappings, next to those that jemalloc has already. Strewn among stacks,
// they would cost huge pages after all: jemalloc's index takes one for each GiB in which it has
// anything, and so does a thread's stack that lies right below an aligned mapping.
class SmallMappings {
 public:
  void Reserve(unsigned arenas) {
    if (ReadAddressSpace()) return;  // It is limited, and has better uses.
    // With a half, so that the next stack is not aligned.
    size_t bytes = arenas * kSlotsPerArena * kSlotBytes + kSlotBytes / 2;
    void* range = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) return;
    madvise(range, bytes, MADV_NOHUGEPAGE);
    first_ = static_cast<char*>(std::align(kSlotBytes, kSlotBytes, range, bytes));
    left_ = static_cast<int64_t>(bytes / kSlotBytes);
  }

  // From the top down, and never the same twice. Null if it cannot. Thread-safe.
  void* Take(size_t bytes, size_t alignment) {
    if (alignment > kSlotBytes) return nullptr;
    const int64_t slot = left_ -= static_cast<int64_t>((bytes + kSlotBytes - 1) / kSlotBytes);
    return slot >= 0 ? first_ + slot * kSlotBytes : nullptr;
  }

 private:
  static constexpr size_t kSlotBytes = size_t{2} << 20;
  static constexpr size_t kSlotsPerArena = 3;  // Most arenas never need more than two.

  char* first_ = nullptr;
  std::atomic<int64_t> left_ = 0;
};

// jemalloc 5's extent_hooks_t. The library is built without its header.
struct ExtentHooks {
  void* (*map)(ExtentHooks* self, void* address, size_t bytes, size_t alignment, bool* zeroed,
               bool* committed, unsigned arena);
  std::array<void (*)(), 8> others;
};

SmallMappings small_mappings;
ExtentHooks* usual_hooks = nullptr;
ExtentHooks sparing_hooks;

void* MapSparingly(ExtentHooks*, void* address, size_t bytes, size_t alignment, bool* zeroed,
                   bool* committed, unsigned /*arena*/) {
  const bool small = bytes < kGrownMappingBytes;
  if (void* reserved = small && !address ? small_mappings.Take(bytes, alignment) : nullptr) {
    *zeroed = *committed = true;
    return reserved;
  }
  // In the name of arena 0, which exists. The one that asks may be in the making.
  void* mapping = usual_hooks->map(usual_hooks, address, bytes, alignment, zeroed, committed, 0);
  if (mapping && small) madvise(mapping, bytes, MADV_NOHUGEPAGE);
  return mapping;
}

unsigned CountArenas() { return ReadMallctl<unsigned>("opt.narenas").value_or(0); }

std::string HooksOf(unsigned arena) { return fmt::format("arena.{}.extent_hooks", arena); }

// False if this jemalloc should be left alone.
bool DeriveSparingHooks() {
  if (strcmp(ReadMallctl<const char*>("opt.thp").value_or(""), "default") != 0) return false;
  if (ReadMallctl<bool>("opt.retain") != true) return false;  // Then its mappings do not grow.
  usual_hooks = ReadMallctl<ExtentHooks*>(HooksOf(0).c_str()).value_or(nullptr);
  if (!usual_hooks) return false;
  sparing_hooks = {.map = MapSparingly, .others = usual_hooks->others};
  small_mappings.Reserve(CountArenas());
  return true;
}

}  // namespace

void KeepSmallArenasOnSmallPages() {
  if (!mallctl || !HugePagesAreAlwaysOn()) return;
  static std::mutex mutex;  // Or workers that start together would take more than are ready.
  const std::lock_guard lock(mutex);
  static const bool wanted = DeriveSparingHooks();
  if (!wanted) return;
  const unsigned own = ReadMallctl<unsigned>("thread.arena").value_or(0);
  const unsigned arenas = CountArenas();
  for (unsigned arena = own; arena <= own + kArenasAhead && arena < arenas; ++arena) {
    // Setting an arena's hooks also makes it. The program's own hooks are kept.
    const std::string hooks = HooksOf(arena);
    if (ReadMallctl<ExtentHooks*>(hooks.c_str()) == usual_hooks)
      WriteMallctl(hooks.c_str(), &sparing_hooks);
  }
}

}  // namespace flare::internal
