#pragma once

namespace flare::internal {

// Where huge pages are always on, has jemalloc keep the first 11 MiB of an arena on small pages: of
// the calling thread's arena, and of those that the next few threads will get. Call it before
// starting threads, and in each of them before it allocates. Does nothing elsewhere, with another
// allocator, or if jemalloc's own option `thp` is set.
void KeepSmallArenasOnSmallPages();

// Where address space is limited, lets glibc's arenas take only an eighth of it. It reserves 64 MiB
// for each thread that allocates, so a few spare workers would leave nothing for stacks. A number
// that the environment gives is kept. Call it before starting threads.
void FitArenasIntoAddressSpace();

}  // namespace flare::internal
