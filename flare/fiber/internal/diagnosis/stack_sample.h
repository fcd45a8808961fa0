// Copies of stacks that belong to others, taken without disturbing their owners.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "flare/base/chrono.h"

namespace flare::internal {

struct StackSample {
  uintptr_t pc = 0;  // Within the instruction that it was at.
  uintptr_t sp = 0;
  std::optional<uintptr_t> frame_pointer;
  std::vector<std::byte> bytes;  // From `sp` up: the innermost frames, if not all.
  bool asleep = false;           // In the kernel.
};

// Where a thread of this process is. No system call of its fails or is cut short. Blocks the
// caller: for a thread that computes, until the kernel's next tick. Empty if there was no good
// moment before `deadline`, or the system does not allow it.
std::optional<StackSample> SampleThread(pid_t thread, SteadyTime deadline);

// Where a fiber was suspended, given its StackLabel::paused_frame. If the fiber has gone on since,
// the sample is of no use, but does no harm.
std::optional<StackSample> SamplePausedFiber(uintptr_t paused_frame, uintptr_t stack_top);

}  // namespace flare::internal
