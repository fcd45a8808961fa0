#include "flare/fiber/internal/context/wait_limit.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

namespace flare::internal {
namespace {

// A client's timeout starts before the server's, so its cancellation may be what comes first.
constexpr std::chrono::milliseconds kClientsLead{20};

}  // namespace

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
  const SteadyTime now = ReadSteadyClock();
  const bool in_time = now < deadline_;
  if (call_ && (!in_time || call_->deadline() < now + kClientsLead)) call_->NoteTimeout();
  if (in_time) {
    return Status(WaitFailure::kCancelled,
                  fmt::format("the call was cancelled while it waited for {}", what));
  }
  return Status(WaitFailure::kTimeout, fmt::format("timed out waiting for {}", what));
}

}  // namespace flare::internal
