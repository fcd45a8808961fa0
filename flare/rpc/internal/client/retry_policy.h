// When a call gets another attempt, as a retry or a hedge. docs/clients.md has the rules.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "flare/base/internal/spin_lock.h"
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
class RetryPolicy {
 public:
  // The pointers may be null if it is asked for no ticket.
  RetryPolicy(BackendSet* backends, RetryBudget* budget, std::optional<uint64_t> key, int retries)
      : backends_(backends), budget_(budget), route_(key), retries_left_(retries) {}

  Ticket First(SteadyTime now) {
    budget_->NoteCall();
    return backends_->Pick(route_, Rotation::Repeat::kNo, now);
  }
  Ticket After(const Attempt& failed, SteadyTime now);
  Ticket Extra(Retry kind, SteadyTime now);

 private:
  BackendSet* const backends_;
  RetryBudget* const budget_;
  Route route_;
  int retries_left_;
};

// Like ticket.Call(attempt). But if that has not ended after `delay`, and `policy` allows it, a
// second attempt goes to another server. The first outcome that is not worth a retry is left in
// `attempt`, and the other is given up; if there is none, `attempt` has its own.
void CallHedged(Ticket& ticket, Attempt& attempt, Duration delay, RetryPolicy& policy);

}  // namespace flare::internal
