// A fiber may wake on another thread, but compilers assume that the address of a thread_local stays
// the same throughout a function and all that was inlined into it. So code that can run on a fiber
// touches one only inside a function that never waits, and that the compiler can neither inline nor
// find to be pure.
#pragma once

#if defined(__clang__)
#define FLARE_INTERNAL_OPAQUE __attribute__((noinline))
#else
#define FLARE_INTERNAL_OPAQUE __attribute__((noipa))
#endif

namespace flare::internal {

// Opens an opaque function that only reads: a side effect keeps two calls from being merged.
inline void NotPure() { asm volatile("" ::: "memory"); }

}  // namespace flare::internal
