// What the kernel knows about another thread of this process. None of it disturbs the thread.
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

}  // namespace flare::internal
