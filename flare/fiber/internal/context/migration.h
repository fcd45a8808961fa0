// A debugging aid: every wait moves its fiber to another thread, so that code which keeps something
// of a thread's across a wait fails every time instead of once a week.
#pragma once

#include <atomic>

namespace flare::internal {

class Worker;

// Changed only while no scheduler is running.
inline std::atomic<bool> migrate_at_every_wait{false};

// Returns once the calling fiber runs on another worker than `worker`, or when it is plain that no
// other is free. Does nothing on a plain thread.
void LeaveWorker(const Worker* worker);

}  // namespace flare::internal
