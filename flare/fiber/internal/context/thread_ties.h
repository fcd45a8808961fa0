// What ties the running code to its thread. A fiber that is tied keeps the thread while it waits,
// and so does just what the same code would do on a plain thread.
//
// Locks are counted by functions that take the place of the C library's, and then call them. The
// dynamic linker looks in the executable first, so they also see the locks of every shared library,
// loaded early or late. If flare is in a library that is searched after the C library, as one from
// dlopen is, they see at most that library's own locks: if it is linked with -Bsymbolic-functions.
#pragma once

namespace flare::internal {

struct ThreadTies {
  bool any() const { return locks > 0 || pins > 0; }

  int locks = 0;  // Mutexes and their like that it holds, and initialisers that it is inside.
  int pins = 0;   // PinnedRegions.
};

// The calling thread's. Ask again after every wait.
ThreadTies& TiesOfThisThread();

// False if other libraries get these functions from elsewhere, as when flare is loaded with dlopen.
bool AllLocksAreCounted();

}  // namespace flare::internal
