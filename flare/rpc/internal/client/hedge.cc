// The first attempt waits on the caller's fiber. A timer starts a fiber for the second, so a call
// that is answered in time pays only for the timer. If the caller fails to cancel the timer, that
// fiber is sure to run, and the caller waits for it: nothing outlives the call, and `attempts` has
// one user at a time.
#include "flare/rpc/internal/client/hedge.h"

#include <optional>

#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/rpc/internal/client/interrupter.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constinit TaskProfile hedge_profile("hedge");

bool IsFinal(const ClientCall& call) {
  return call.status.ok() || JudgeRetry(call) == Retry::kNever;
}

Status Overtaken() { return Status(rpc::STATUS_FAILED, "another attempt was answered first"); }

class Hedge final : private Timer, private Task {
 public:
  Hedge(ClientCall& first, Attempts& attempts)
      : Task(&hedge_profile), first_(first), attempts_(attempts) {}

  void Race(Ticket& ticket, SteadyTime time) {
    first_.interrupter = &first_interrupter_;
    Arm(time);
    ticket.Call(first_);
    first_.interrupter = nullptr;
    if (Cancel()) return;

    const bool settled = !first_.interrupted && IsFinal(first_);
    if (settled) {
      needless_ = true;
      second_interrupter_.Interrupt(Overtaken());
    }
    done_.Wait();
    if (!settled && second_ && IsFinal(*second_)) TakeOutcome(*second_);
  }

 private:
  void OnExpired() override { Post(this); }

  bool GiveUp() override {
    done_.Wake();
    return true;
  }

  void Run() override {
    const SteadyTime now = ReadSteadyClock();
    if (!needless_ && now < first_.request.deadline) CallSecond(now);
    done_.Wake();
  }

  void CallSecond(SteadyTime now) {
    Ticket ticket = attempts_.Extra(Retry::kElsewhere, now);
    if (!ticket) return;
    second_.emplace(first_.request, now).interrupter = &second_interrupter_;
    ticket.Call(*second_);
    // At the deadline the first ends by itself, and its server is to blame.
    if (IsFinal(*second_) && ReadSteadyClock() < first_.request.deadline) {
      first_interrupter_.Interrupt(Overtaken());
    }
  }

  void TakeOutcome(ClientCall& winner) {
    first_.status = std::move(winner.status);
    first_.never_ran = first_.interrupted = false;
    first_.response = std::move(winner.response);
    first_.attachment = std::move(winner.attachment);
    first_.packing = winner.packing;
    first_.response_metadata = std::move(winner.response_metadata);
  }

  ClientCall& first_;
  Attempts& attempts_;
  std::optional<ClientCall> second_;
  Interrupter first_interrupter_;
  Interrupter second_interrupter_;
  std::atomic<bool> needless_{false};
  Waiter done_;
};

}  // namespace

void CallHedged(Ticket& ticket, ClientCall& call, Duration delay, Attempts& attempts) {
  const SteadyTime time = TimeAfter(delay, call.started);
  if (time >= call.request.deadline) return ticket.Call(call);
  Hedge(call, attempts).Race(ticket, time);
}

}  // namespace flare::internal
