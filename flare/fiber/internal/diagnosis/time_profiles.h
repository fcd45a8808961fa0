// Where a running process spends its time. Each of these blocks a plain thread while its window is
// open, and does the unwinding there. It stops nothing, and no system call of another thread fails
// because of it. A Scheduler must exist. Where stacks cannot be read, the status says why.
#pragma once

#include <set>

#include "flare/base/expected.h"
#include "flare/fiber/internal/diagnosis/profile.h"

namespace flare::internal {

class TaskProfile;

// The CPU time of all other threads. The origin is a fiber's owner, or else the thread's name.
Expected<Profile> TakeCpuProfile(const ProfileWindow& window);

// The time of the fibers that these own. Its state is "waiting" while a fiber is suspended,
// "blocked" while its thread sleeps in the kernel, and "running" otherwise.
Expected<Profile> TakeWallProfile(const std::set<const TaskProfile*>& owners,
                                  const ProfileWindow& window);

}  // namespace flare::internal
