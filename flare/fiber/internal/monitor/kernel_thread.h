// What the kernel is asked, and told, about a thread of this process. None of it disturbs the
// thread.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "flare/base/chrono.h"

namespace flare::internal {

// What pthread_getcpuclockid gives, without the need for a pthread_t that is still valid.
clockid_t CpuClockOf(pid_t thread);

// CPU time used so far; zero if the thread has gone. Costs a tenth of each of the others, which
// read /proc and are empty where that cannot be done.
Duration CpuTimeOf(pid_t thread);

// False for a thread that is running, or that was preempted or throttled.
std::optional<bool> IsAsleep(pid_t thread);

// Time spent waiting for a CPU so far. A wait is added only when it has ended.
std::optional<Duration> RunDelayOf(pid_t thread);

// Where a sleeping thread left user mode. May wait a moment for the thread to leave its CPU.
struct KernelEntry {
  bool system_call;  // If so, `pc` is just past it. If not, a page fault is the likely cause.
  uintptr_t sp;
  uintptr_t pc;
};
std::optional<KernelEntry> KernelEntryOf(pid_t thread);

// The kernel lets a thread that wakes preempt one that runs only at the end of that one's time
// slice, a millisecond or more away. So the threads of the runtime ask for short slices, and one
// that is found computing goes back to the usual ones. Their shares of the CPU stay the same, and
// threads that they start get the usual slices.
//
// This takes Linux 6.12, and no privilege. It does nothing to a thread that the operator has given
// another policy or a higher priority.
//
// A `thread` of 0 is the caller.
void ShortenTimeSlices(pid_t thread);
void RestoreTimeSlices(pid_t thread);

}  // namespace flare::internal
