#pragma once

#include <cstddef>
#include <new>

#include "flare/base/internal/prefetch.h"
#include "flare/base/internal/sanitizers.h"
#include "flare/base/internal/thread_local.h"

namespace flare::internal {

// Chunks of kBytes, of which each thread keeps the last kMaxChunks that it freed. The hot path thus
// costs the same whichever allocator the program links. Any thread may free any chunk.
template <size_t kBytes, int kMaxChunks>
class ThreadCache {
 public:
  FLARE_INTERNAL_OPAQUE static void* Allocate() {
    Chunk* chunk = list_.top;
    if (!chunk) return ::operator new(kBytes);
    list_.top = chunk->next;
    ++list_.room;
    // The next one may have lain here for long, while other threads did the allocating.
    if (list_.top) Prefetch(list_.top, kBytes < kPrefetchBytes ? kBytes : kPrefetchBytes);
    return chunk;
  }

  FLARE_INTERNAL_OPAQUE static void Free(void* memory) {
    if (list_.room == 0 && !Open()) return ::operator delete(memory);
    list_.top = new (memory) Chunk{list_.top};
    --list_.room;
  }

 private:
  static constexpr size_t kPrefetchBytes = 512;

  struct Chunk {
    Chunk* next;
  };

  // Trivial, so that reaching it needs no guard, and it stays usable while the thread exits.
  struct List {
    Chunk* top;
    int room;
    bool opened;
  };

  struct Closer {
    ~Closer() {
      while (list_.top) ::operator delete(Allocate());
      list_.room = 0;
    }
  };

  static bool Open() {
    if (list_.opened || FLARE_INTERNAL_ASAN) return false;  // ASan must see every free.
    thread_local const Closer closer;
    list_.opened = true;
    list_.room = kMaxChunks;
    return true;
  }

  static inline thread_local List list_{};
};

}  // namespace flare::internal
