#pragma once

namespace flare::internal {

// Sets jemalloc up for a server, where MALLOC_CONF has no say. Does nothing in a program with
// another allocator.
void TuneAllocator();

}  // namespace flare::internal
