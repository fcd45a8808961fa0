#include "flare/rpc/internal/client/attempts.h"

#include "flare/rpc/status_code.h"

namespace flare::internal {

Ticket Attempts::After(const ClientCall& failed, SteadyTime now) {
  if (failed.status.code() == rpc::STATUS_OVERLOADED) budget_.NoteOverload();
  return now < failed.request.deadline ? Extra(JudgeRetry(failed), now) : Ticket();
}

Ticket Attempts::Extra(Retry kind, SteadyTime now) {
  if (kind == Retry::kNever || retries_left_ <= 0) return {};
  if (kind != Retry::kFree && !budget_.TrySpend()) return {};
  const auto repeat = kind == Retry::kElsewhere ? Rotation::Repeat::kNo : Rotation::Repeat::kYes;
  Ticket ticket = backends_.Pick(route_, repeat, now);
  if (ticket) {
    --retries_left_;
  } else if (kind != Retry::kFree) {
    budget_.Refund();
  }
  return ticket;
}

}  // namespace flare::internal
