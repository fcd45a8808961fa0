// When a call gets an attempt: its first, a retry or a hedge. docs/reference/channels.md has the
// rules.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/rpc/internal/client/attempt.h"
#include "flare/rpc/internal/client/backend_set.h"

namespace flare::internal {

// Whether another attempt may follow one that failed.
enum class Retry : uint8_t {
  kNever,
  kFree,       // The server is stopping or was not reached, so the attempt was no load on it.
  kBudgeted,   // To any server: it was the connection that failed, or the server has gone since.
  kElsewhere,  // Budgeted too, and only to a server that the call has not tried.
};

Retry JudgeRetry(const Attempt& failed);

// What a channel may spend on retries and hedges. Calls earn tokens and each extra attempt takes
// one, so extra attempts never exceed kFloat plus one for every kCallsPerToken calls. Thread-safe.
class RetryBudget {
 public:
  // 8.3%, which leaves room for the float under a tenth.
  static constexpr uint64_t kCallsPerToken = 12;
  // What it starts with, so that a channel with few calls can retry.
  static constexpr int kFloat = 10;
  // What it can save up: enough for the calls in flight on a server that dies.
  static constexpr int kMaxTokens = 1000;

  explicit RetryBudget(size_t groups) : earnings_(groups) {}

  // While the budget is full, as on a healthy channel, this writes nothing.
  void NoteCall() {
    if (tokens_.load(std::memory_order_relaxed) >= kMaxTokens) return;
    auto& calls = earnings_[CurrentGroup().index() % earnings_.size()].calls;
    if ((calls.fetch_add(1, std::memory_order_relaxed) + 1) % kCallsPerToken == 0) Refund();
  }

  void NoteOverload();
  bool TrySpend();
  void Refund() { tokens_.fetch_add(1, std::memory_order_relaxed); }

 private:
  struct alignas(kCacheLineBytes) Earnings {
    std::atomic<uint64_t> calls{0};
  };

  std::vector<Earnings> earnings_;  // One for each group.
  alignas(kCacheLineBytes) std::atomic<int> tokens_{kFloat};
};

// Hands out the attempts of one call. A ticket is empty if the call has to do without.
//
// First and After wait while connects back off, and for a server to be ready if the call asks for
// that. The request's deadline, a cancellation and the runtime's end each end the wait.
class RetryPolicy {
 public:
  // The pointers may be null if it is asked for no ticket.
  RetryPolicy(BackendSet* backends, RetryBudget* budget, const ClientRequest& request,
              CancelSignal& cancellation, std::optional<uint64_t> key)
      : backends_(backends),
        budget_(budget),
        request_(request),
        cancellation_(cancellation),
        route_(key) {}

  // If the ticket is empty, `why` says so.
  Ticket First(int retries, bool wait_for_ready, SteadyTime now, Status* why) {
    retries_left_ = retries;
    wait_for_ready_ = wait_for_ready;
    since_ = now;
    budget_->NoteCall();
    Ticket ticket = backends_->Pick(route_, Rotation::Repeat::kNo, now);
    if (!ticket || ticket.pacer().failing()) [[unlikely]]
      ticket = FirstInTrouble(std::move(ticket), why);
    return ticket;
  }
  // If the ticket is empty, the call ends with `why`, or as `failed` did if that is left ok.
  Ticket After(const Attempt& failed, SteadyTime now, Status* why);
  // Never waits.
  Ticket Extra(Retry kind, SteadyTime now);

  // Ends the waits, present and future, within their next pause. Any thread may call it.
  void GiveUp() { given_up_.store(true, std::memory_order_relaxed); }

 private:
  Ticket FirstInTrouble(Ticket ticket, Status* why);
  Ticket Next(const Attempt& failed, SteadyTime now, Status* why);
  Ticket Resend(SteadyTime now, Status* why);
  Ticket AwaitServer(Status* why);
  Ticket Pace(Ticket ticket, Rotation::Repeat repeat, Status* why);
  Status AwaitTurn(Ticket& ticket);
  Status Sleep(SteadyTime until);

  BackendSet* const backends_;
  RetryBudget* const budget_;
  const ClientRequest& request_;
  CancelSignal& cancellation_;
  Route route_;
  SteadyTime since_;  // What is known of connects from before this time is out of date.
  int retries_left_ = 0;
  uint8_t resends_ = 0;
  uint8_t pauses_ = 0;
  bool wait_for_ready_ = false;
  std::atomic<bool> given_up_{false};
};

// Like ticket.Call(attempt). But if that has not ended after `delay`, and `policy` allows it, a
// second attempt goes to another server. The first outcome that is not worth a retry is left in
// `attempt`, and the other is given up; if there is none, `attempt` has its own. If that
// outcome is a success, `ticket` is then that of its server.
void CallHedged(Ticket& ticket, Attempt& attempt, Duration delay, RetryPolicy& policy);

}  // namespace flare::internal
