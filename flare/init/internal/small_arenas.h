#pragma once

namespace flare::internal {

// Where huge pages are always on, has jemalloc keep the first 11 MiB of an arena on small pages: of
// the calling thread's arena, and of those that the next few threads will get. Call it before
// starting threads, and in each of them before it allocates. Does nothing elsewhere, with another
// allocator, or if jemalloc's own option `thp` is set.
void KeepSmallArenasOnSmallPages();

}  // namespace flare::internal
