#include "flare/rpc/internal/client/retry_policy.h"

#include <utility>

#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {

// A status alone proves nothing, as a relay that has run may have passed it on.
Retry JudgeRetry(const Attempt& failed) {
  if (failed.cancelled || !(failed.never_ran || failed.request.idempotent)) return Retry::kNever;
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

Ticket RetryPolicy::After(const Attempt& failed, SteadyTime now) {
  if (failed.status.code() == rpc::STATUS_OVERLOADED) budget_->NoteOverload();
  return now < failed.request.deadline ? Extra(JudgeRetry(failed), now) : Ticket();
}

Ticket RetryPolicy::Extra(Retry kind, SteadyTime now) {
  if (kind == Retry::kNever || retries_left_ <= 0) return {};
  if (kind != Retry::kFree && !budget_->TrySpend()) return {};
  const auto repeat = kind == Retry::kElsewhere ? Rotation::Repeat::kNo : Rotation::Repeat::kYes;
  Ticket ticket = backends_->Pick(route_, repeat, now);
  if (ticket) {
    --retries_left_;
  } else if (kind != Retry::kFree) {
    budget_->Refund();
  }
  return ticket;
}

namespace {

constinit TaskProfile hedge_profile("hedge");

bool IsFinal(const Attempt& attempt) {
  return attempt.status.ok() || JudgeRetry(attempt) == Retry::kNever;
}

// The first attempt waits on the caller's fiber. A timer starts a fiber for the second, so a call
// that is answered in time pays only for the timer. If the caller fails to cancel the timer, that
// fiber is sure to run, and the caller waits for it: nothing outlives the call, and `policy` has
// one user at a time.
class Hedge final : private Timer, private Task {
 public:
  Hedge(Attempt& first, RetryPolicy& policy)
      : Task(&hedge_profile), first_(first), policy_(policy) {}

  void Race(Ticket& ticket, SteadyTime time) {
    CancelSignal* const callers = std::exchange(first_.cancellation, &decided_);
    const CancelSignal::Watch watch(callers, [this] { decided_.Cancel(); });
    Arm(time);
    ticket.Call(first_);
    first_.cancellation = callers;
    if (Cancel()) return;

    const bool settled = !first_.cancelled && IsFinal(first_);
    if (settled) decided_.Cancel();
    done_.Wait();
    if (settled || !second_ || !IsFinal(*second_)) return;
    static_cast<AttemptOutcome&>(first_) = std::move(*second_);
  }

 private:
  void OnExpired() override { Post(this); }

  bool GiveUp() override {
    done_.Wake();
    return true;
  }

  void Run() override {
    const SteadyTime now = ReadSteadyClock();
    if (!decided_.cancelled() && now < first_.request.deadline) CallSecond(now);
    done_.Wake();
  }

  void CallSecond(SteadyTime now) {
    Ticket ticket = policy_.Extra(Retry::kElsewhere, now);
    if (!ticket) return;
    ticket.Call(second_.emplace(first_.request, decided_, now));
    // At the deadline the first ends by itself, and its server is to blame.
    if (IsFinal(*second_) && ReadSteadyClock() < first_.request.deadline) decided_.Cancel();
  }

  Attempt& first_;
  RetryPolicy& policy_;
  std::optional<Attempt> second_;
  CancelSignal decided_;  // Ends whichever attempt is still waiting.
  Waiter done_;
};

}  // namespace

void CallHedged(Ticket& ticket, Attempt& attempt, Duration delay, RetryPolicy& policy) {
  const SteadyTime time = TimeAfter(delay, attempt.started);
  if (time >= attempt.request.deadline) return ticket.Call(attempt);
  Hedge(attempt, policy).Race(ticket, time);
}

}  // namespace flare::internal
