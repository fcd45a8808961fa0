#include "flare/rpc/internal/client/retry_policy.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "flare/base/internal/backoff.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

using Repeat = Rotation::Repeat;

// How often a call that connections turn away is sent again for free. In a burst, it may meet the
// end of several connections in a row. The first few follow at once, as if nothing had been tried.
constexpr int kMaxResends = 16;
constexpr int kPromptResends = 2;

// How many servers a call tries in one go when they cannot be reached.
constexpr size_t kServersPerRound = 3;

// From 1 ms, doubling to 32 ms.
Duration NextPause(uint8_t* doublings) {
  constexpr int kMaxDoublings = 5;
  const Duration pause = std::chrono::milliseconds(1 << *doublings);
  if (*doublings < kMaxDoublings) ++*doublings;
  return Jitter(pause);
}

bool MeansNotReady(const Status& status) {
  return status.code() == rpc::STATUS_FAIL_TO_CONNECT || status.code() == rpc::STATUS_NO_PEER ||
         status.code() == rpc::STATUS_OUT_OF_SERVICE;
}

}  // namespace

// A status alone proves nothing, as a relay that has run may have passed it on.
Retry JudgeRetry(const Attempt& failed) {
  if (failed.cancelled || !(failed.never_ran || failed.request.idempotent)) return Retry::kNever;
  if (failed.turned_away) return Retry::kBudgeted;  // Once its resends are used up.
  switch (failed.status.code()) {
    case rpc::STATUS_IO_ERROR:
      return failed.never_ran ? Retry::kFree : Retry::kBudgeted;
    case rpc::STATUS_FAIL_TO_CONNECT:
    case rpc::STATUS_OUT_OF_SERVICE:
      return failed.never_ran ? Retry::kFree : Retry::kElsewhere;
    case rpc::STATUS_OVERLOADED:
    case rpc::STATUS_NO_PEER:
      return Retry::kElsewhere;
    default:
      return Retry::kNever;  // The server's answer, or the end of the caller's time.
  }
}

// Savings are for crashes. Spent on overloaded servers, they would be a storm.
void RetryBudget::NoteOverload() {
  int tokens = tokens_.load(std::memory_order_relaxed);
  while (tokens > kFloat && !tokens_.compare_exchange_weak(tokens, kFloat)) {
  }
}

bool RetryBudget::TrySpend() {
  int tokens = tokens_.load(std::memory_order_relaxed);
  while (tokens > 0 && !tokens_.compare_exchange_weak(tokens, tokens - 1)) {
  }
  return tokens > 0;
}

Ticket RetryPolicy::FirstInTrouble(Ticket ticket, Status* why) {
  if (!ticket) *why = backends_->NoPeer();
  ticket = Pace(std::move(ticket), Repeat::kYes, why);
  if (ticket || !wait_for_ready_) return ticket;
  return AwaitServer(why);
}

Ticket RetryPolicy::After(const Attempt& failed, SteadyTime now, Status* why) {
  if (failed.cancelled) return {};
  Status cause;
  Ticket ticket = Next(failed, now, &cause);
  if (!ticket && wait_for_ready_) {
    if (cause.ok() && failed.never_ran && MeansNotReady(failed.status)) cause = failed.status;
    ticket = AwaitServer(&cause);
  }
  if (!ticket) *why = std::move(cause);
  return ticket;
}

Ticket RetryPolicy::Next(const Attempt& failed, SteadyTime now, Status* why) {
  const bool overload = failed.status.code() == rpc::STATUS_OVERLOADED && !failed.turned_away;
  if (overload) budget_->NoteOverload();
  if (now >= request_.deadline) return {};
  if (failed.turned_away && resends_ < kMaxResends) return Resend(now, why);
  if (wait_for_ready_ && failed.never_ran && MeansNotReady(failed.status)) {
    if (route_.length() >= kServersPerRound) return {};
    return Pace(backends_->Pick(route_, Repeat::kNo, now), Repeat::kNo, why);
  }
  const Retry kind = JudgeRetry(failed);
  return Pace(Extra(kind, now), kind == Retry::kElsewhere ? Repeat::kNo : Repeat::kYes, why);
}

Ticket RetryPolicy::Resend(SteadyTime now, Status* why) {
  CallMetrics::Of(CallMetrics::Side::kClient, request_.name).NoteResend();
  if (resends_++ < kPromptResends) {
    route_.ForgetLatest();
  } else {
    now += NextPause(&pauses_);
    if (now >= request_.deadline) return {};
    if (*why = Sleep(now); !why->ok()) return {};
    now = ReadSteadyClock();
  }
  return Pace(backends_->Pick(route_, Repeat::kYes, now), Repeat::kYes, why);
}

// Goes on for as long as `why` means that no server is ready.
Ticket RetryPolicy::AwaitServer(Status* why) {
  while (MeansNotReady(*why)) {
    if (Status end = Sleep(ReadSteadyClock() + NextPause(&pauses_)); !end.ok()) {
      *why = Status(end.code(), fmt::format("{} while it waited for a server to be ready: {}",
                                            end.message(), why->message()));
      break;
    }
    since_ = ReadSteadyClock();
    route_.Forget();
    Ticket ticket = backends_->Pick(route_, Repeat::kNo, since_);
    if (!ticket) *why = backends_->NoPeer();
    ticket = Pace(std::move(ticket), Repeat::kNo, why);
    if (ticket) return ticket;
  }
  return {};
}

// Returns `ticket` once it may connect, or another if its server proves to be down. Where a healthy
// server is left, ejection does the pacing, and no call needs to wait.
Ticket RetryPolicy::Pace(Ticket ticket, Repeat repeat, Status* why) {
  for (size_t servers = 1; ticket; ++servers) {
    if (!ticket.pacer().failing() || ticket.HasAlternative(route_)) break;
    Status failure = AwaitTurn(ticket);
    if (failure.ok()) break;
    ticket.Forgo(failure);
    *why = std::move(failure);
    if (why->code() != rpc::STATUS_FAIL_TO_CONNECT || servers == kServersPerRound) return {};
    ticket = backends_->Pick(route_, repeat, ReadSteadyClock());
  }
  return ticket;
}

Status RetryPolicy::AwaitTurn(Ticket& ticket) {
  // The other half is for the call itself.
  const SteadyTime patience = ticket.time() + (request_.deadline - ticket.time()) / 2;
  while (true) {
    const auto turn = ticket.pacer().Ask(since_, patience, ticket.time());
    if (!turn) return turn.error();
    if (*turn == ticket.time()) return {};
    if (Status end = Sleep(*turn); !end.ok()) return end;
    ticket.set_time(ReadSteadyClock());
  }
}

// Fails if the call is to end.
Status RetryPolicy::Sleep(SteadyTime until) {
  CancelSignal cancelled;
  const auto cancel = [&] { cancelled.Cancel(); };
  const CancelSignal::Watch own(&cancellation_, cancel);
  const CancelSignal::Watch inherited(request_.parent, cancel);
  if (cancelled.WaitUntil(std::min(until, request_.deadline)) || given_up_) {
    return Status(rpc::STATUS_CANCELLED, "the call was cancelled");
  }
  if (const char* why = WhyNoRuntime()) return Status(rpc::STATUS_INVALID_CHANNEL, why);
  return until < request_.deadline ? Status() : Status(rpc::STATUS_TIMEOUT, "the call timed out");
}

Ticket RetryPolicy::Extra(Retry kind, SteadyTime now) {
  if (kind == Retry::kNever || retries_left_ <= 0) return {};
  if (kind != Retry::kFree && !budget_->TrySpend()) return {};
  const auto repeat = kind == Retry::kElsewhere ? Repeat::kNo : Repeat::kYes;
  Ticket ticket = backends_->Pick(route_, repeat, now);
  if (ticket) {
    --retries_left_;
  } else if (kind != Retry::kFree) {
    budget_->Refund();
  }
  return ticket;
}

}  // namespace flare::internal
