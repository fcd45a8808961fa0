#pragma once

namespace flare::internal {

// jemalloc gives freed pages back only in the course of later allocations, so a server that falls
// idle after a burst would keep them for ever. This has its background thread do that instead,
// unless MALLOC_CONF has a say. Does nothing in a program with another allocator.
void ReturnFreedMemoryWhileIdle();

}  // namespace flare::internal
