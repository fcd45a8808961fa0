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
    List& list = list_;
    if (list.room == 0) return FreeWithoutRoom(memory);
    list.top = new (memory) Chunk{list.top};
    --list.room;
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

  // A list has no room until it is opened.
  FLARE_INTERNAL_OPAQUE static void FreeWithoutRoom(void* memory) {
    // ASan must see every free.
    if (list_.opened || FLARE_INTERNAL_ASAN) return ::operator delete(memory);
    thread_local const Closer closer;
    list_.opened = true;
    list_.top = new (memory) Chunk{nullptr};
    list_.room = kMaxChunks - 1;
  }

  static inline thread_local List list_{};
};

}  // namespace flare::internal
