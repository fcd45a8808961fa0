// CallHedged, of retry_policy.h.
#include <optional>
#include <utility>

#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/rpc/internal/client/retry_policy.h"

namespace flare::internal {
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
    if (!second_ || !IsFinal(*second_)) return;
    if (settled) {
      if (second_->status.ok()) second_ticket_.Conclude(*second_);
      return;
    }
    static_cast<AttemptOutcome&>(first_) = std::move(*second_);
    ticket = std::move(second_ticket_);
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
    second_ticket_ = policy_.Extra(Retry::kElsewhere, now);
    if (!second_ticket_) return;
    second_ticket_.Call(second_.emplace(first_.request, decided_, now));
    // At the deadline the first ends by itself, and its server is to blame.
    if (IsFinal(*second_) && ReadSteadyClock() < first_.request.deadline) decided_.Cancel();
  }

  Attempt& first_;
  RetryPolicy& policy_;
  Ticket second_ticket_;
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
