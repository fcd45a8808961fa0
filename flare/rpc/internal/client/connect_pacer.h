// Keeps the calls of a channel from hammering a server that cannot be connected to.
//
// To fail calls during a back-off would fail some that a restarted server could serve. So the
// back-off is short, and calls wait it out. Then one of them connects, and if that fails, all that
// were waiting fail with it. Thus no call fails but for a connect that was tried after it began.
#pragma once

#include <atomic>

#include "flare/base/chrono.h"
#include "flare/base/expected.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/base/status.h"

namespace flare::internal {

// Thread-safe. It reads no clock, and is written only while connects fail.
class ConnectPacer {
 public:
  // Whether the latest connect has failed. If not, there is no need to ask.
  bool failing() const { return failures_.load(std::memory_order_relaxed) != 0; }

  // For a call that began at `since`, and will not wait beyond `patience`. Returns `now` if it may
  // go ahead, a later time at which to ask again, or the failure that it shares.
  Expected<SteadyTime> Ask(SteadyTime since, SteadyTime patience, SteadyTime now);

  // How an attempt went.
  void NoteFailure(const Status& failure, SteadyTime started, SteadyTime now);
  void NoteReached();

 private:
  std::atomic<int> failures_{0};  // In a row. Written under the lock.
  SpinLock lock_;
  Status failure_;
  SteadyTime tried_at_;     // The latest start of an attempt that failed,
  SteadyTime failed_at_;    // and when the latest of `failures_` was counted.
  Duration answer_time_{};  // How long the others wait to hear of a probe's failure.
  bool probing_ = false;
  SteadyTime next_;  // When a probe may go; or if one has, when the others may follow it.
};

}  // namespace flare::internal
