#pragma once

#include <cstdint>
#include <optional>

#include "flare/rpc/internal/client/backend_set.h"
#include "flare/rpc/internal/client/client_call.h"
#include "flare/rpc/internal/client/retry_budget.h"
#include "flare/rpc/internal/client/retry_policy.h"

namespace flare::internal {

// Hands out the attempts of one call: where each goes, and whether there may be another.
class Attempts {
 public:
  Attempts(BackendSet& backends, RetryBudget& budget, std::optional<uint64_t> key, int max_retries)
      : backends_(backends), budget_(budget), route_(key), retries_left_(max_retries) {}

  // Empty if there is no server.
  Ticket First(SteadyTime now) {
    budget_.NoteCall();
    return backends_.Pick(route_, Rotation::Repeat::kNo, now);
  }

  // Both are empty if the call has to do without.
  Ticket After(const ClientCall& failed, SteadyTime now);
  Ticket Extra(Retry kind, SteadyTime now);

 private:
  BackendSet& backends_;
  RetryBudget& budget_;
  Route route_;
  int retries_left_;
};

}  // namespace flare::internal
