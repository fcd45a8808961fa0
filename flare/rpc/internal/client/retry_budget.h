#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"

namespace flare::internal {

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

  // Savings are for crashes. Spent on overloaded servers, they would be a storm.
  void NoteOverload() {
    int tokens = tokens_.load(std::memory_order_relaxed);
    while (tokens > kFloat && !tokens_.compare_exchange_weak(tokens, kFloat)) {
    }
  }

  bool TrySpend() {
    int tokens = tokens_.load(std::memory_order_relaxed);
    while (tokens > 0 && !tokens_.compare_exchange_weak(tokens, tokens - 1)) {
    }
    return tokens > 0;
  }

  void Refund() { tokens_.fetch_add(1, std::memory_order_relaxed); }

 private:
  struct alignas(kCacheLineBytes) Earnings {
    std::atomic<uint64_t> calls{0};
  };

  std::vector<Earnings> earnings_;  // One for each group.
  alignas(kCacheLineBytes) std::atomic<int> tokens_{kFloat};
};

}  // namespace flare::internal
