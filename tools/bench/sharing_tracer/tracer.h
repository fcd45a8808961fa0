// Finds the cache lines that threads share, from the calls that the compiler puts before every
// access to memory.
//
// A *visit* is what one thread does from entering a fiber, or from polling, until it next does
// either. It *fetches* a line that another thread has written since its own thread last had it.
// The tracer counts the fetches that it sees. But a small host interleaves its threads far less
// than a large one, so it also counts what the worst interleaving would cost. Each thread counts,
// for each line, its visits that touched it and those that wrote it, and can have to wait at most
//
//     min(its touches, the others' writes + min(its writes, the others' touches))
//
// times for the line. The others are the threads that used the line during some of the same time.
// That is once for each call that adds to a common counter, and never for a line that is only read.
//
// It sees nothing of what the kernel, the allocator and other shared libraries do.
#pragma once

#include <cstddef>

namespace flare::bench {

// Once in a process, in this order, from any thread.
void BeginTrace();
void EndTrace();

// Writes a JSON array to `path`, with an object for each line and each scope in which it is shared:
//
//   scope     "within" for workers of one group, "across" for those of two, and "clock" if either
//             is another thread, such as the monitor, or does periodic work.
//   seen      The fetches of all threads together, and what they come to at `most`.
//   address   One that was written.
//   site      Where its object was allocated, and its `offset` in that; 0 if it is not from `new`.
//   writers   Some of the instructions that wrote the line, and some that read it (`readers`).
//
// Returns false if the file cannot be written.
bool WriteTrace(const char* path);

// While it lives, its thread works for the clock, and not for a call. The thread must not wait.
class PeriodicWork {
 public:
  PeriodicWork();
  ~PeriodicWork();
};

// The rest is for the hooks. `caller` is their return address.
void NoteAccess(const volatile void* address, size_t size, bool write, const void* caller);
void NoteAllocation(void* address, size_t size, const void* caller);
void NotePoll();

}  // namespace flare::bench
