#include "flare/fiber/internal/context/wait_limit.h"

#include <fmt/core.h>

#include <algorithm>

namespace flare::internal {

WaitLimit WaitLimit::OfCall(SteadyTime deadline) {
  CallScope* const call = CallScope::Current();
  WaitLimit limit(call ? std::min(deadline, call->deadline()) : deadline, call);
  limit.call_ = call;
  return limit;
}

void WaitLimit::Await(CancelSignal& event) const {
  const CancelSignal::Watch watch(cancellation_, [&event] { event.Cancel(); });
  event.WaitUntil(deadline_);
}

// A client cancels its call when the deadline passes, so the deadline is asked first.
Status WaitLimit::GiveUp(std::string_view what) const {
  if (cancelled() && ReadSteadyClock() < deadline_) {
    return Status(WaitFailure::kCancelled,
                  fmt::format("the call was cancelled while it waited for {}", what));
  }
  if (call_) call_->NoteTimeout();
  return Status(WaitFailure::kTimeout, fmt::format("timed out waiting for {}", what));
}

}  // namespace flare::internal
