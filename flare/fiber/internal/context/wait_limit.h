#pragma once

#include <string_view>

#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/context/call_scope.h"

namespace flare::internal {

// The codes of rpc/status_code.h that this layer fails with, so that a handler can pass them on.
enum class WaitFailure { kTimeout = 3, kThrew = 99, kNoRuntime = 103, kIo = 104, kCancelled = 200 };

// What ends a wait early: a deadline, and a cancellation. It lasts for as long as the fiber's task.
class WaitLimit {
 public:
  // `cancellation` may be null.
  explicit WaitLimit(SteadyTime deadline, CancelSignal* cancellation = nullptr)
      : deadline_(deadline), cancellation_(cancellation) {}

  // `deadline`, and the deadline and the cancellation of the call that the caller works for.
  static WaitLimit OfCall(SteadyTime deadline);

  SteadyTime deadline() const { return deadline_; }
  bool cancelled() const { return cancellation_ && cancellation_->cancelled(); }
  bool reached() const { return cancelled() || ReadSteadyClock() >= deadline_; }

  // Waits until `event` is raised or the limit is reached. A cancellation raises it too.
  void Await(CancelSignal& event) const;

  // The failure of a wait for `what`, once the limit is reached. A timeout, the client's too, is
  // noted in the call, where the server takes it as a sign of a queue.
  Status GiveUp(std::string_view what) const;

 private:
  SteadyTime deadline_;
  CancelSignal* cancellation_;
  CallScope* call_ = nullptr;
};

}  // namespace flare::internal
