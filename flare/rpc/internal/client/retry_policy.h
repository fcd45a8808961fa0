#pragma once

#include <cstdint>

#include "flare/rpc/internal/client/client_call.h"

namespace flare::internal {

// Whether another attempt may follow one that failed.
enum class Retry : uint8_t {
  kNever,
  kFree,       // The server is stopping or was not reached, so the attempt was no load on it.
  kBudgeted,   // To any server: it was the connection that failed, or the server has gone since.
  kElsewhere,  // Budgeted too, and only to a server that the call has not tried.
};

Retry JudgeRetry(const ClientCall& failed);

// Whether its method has protobuf's idempotency_level option, so that running it twice is harmless.
bool IsIdempotent(const ClientRequest& request);

}  // namespace flare::internal
