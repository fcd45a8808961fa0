// The kernel lets a thread that wakes preempt one that runs only at the end of that one's time
// slice, a millisecond or more away. So the threads of the runtime ask for short slices, and one
// that is found computing goes back to the usual ones. Their shares of the CPU stay the same, and
// threads that they start get the usual slices.
//
// This takes Linux 6.12, and no privilege. It does nothing to a thread that the operator has given
// another policy or a higher priority.
#pragma once

#include <sys/types.h>

namespace flare::internal {

// A `thread` of 0 is the caller.
void ShortenTimeSlices(pid_t thread);
void RestoreTimeSlices(pid_t thread);

}  // namespace flare::internal
