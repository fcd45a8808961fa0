// A fiber may wake on another thread, but compilers assume that the address of a thread_local, and
// of errno, stays the same throughout a function and all that was inlined into it. So code that
// can run on a fiber touches them only inside a function that never waits, and that the compiler
// can neither inline nor find to be pure.
#pragma once

#include <cerrno>

#if defined(__clang__)
#define FLARE_INTERNAL_OPAQUE __attribute__((noinline))
#else
#define FLARE_INTERNAL_OPAQUE __attribute__((noipa))
#endif

namespace flare::internal {

// Opens an opaque function that only reads: a side effect keeps two calls from being merged.
inline void NotPure() { asm volatile("" ::: "memory"); }

// errno of the thread that the caller is on now.
FLARE_INTERNAL_OPAQUE inline int LastErrno() {
  NotPure();
  return errno;
}

}  // namespace flare::internal
