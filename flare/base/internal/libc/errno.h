// The C library's <errno.h>, with an errno that is looked up anew at each use.
//
// The C library declares the address of errno constant, so compilers keep it across a wait, after
// which a fiber may be on another thread. This folder is on the include path of all that links
// flare, ahead of the system's. Whatever names errno has therefore been through this file, in any
// order of includes, in C as in C++.
#pragma once
#pragma GCC system_header

#include_next <errno.h>

#ifndef __ASSEMBLER__

// Always inlined, so there is no symbol to link.
extern __inline__ __attribute__((__gnu_inline__, __always_inline__, __nothrow__)) int*
flare_internal_errno(void) {
  int* (*locate)(void) = __errno_location;
  __asm__ __volatile__("" : "+r"(locate));  // The compiler no longer knows what it calls.
  return locate();
}

#undef errno
#define errno (*flare_internal_errno())

#endif
