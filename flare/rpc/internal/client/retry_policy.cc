#include "flare/rpc/internal/client/retry_policy.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include "flare/rpc/status_code.h"

namespace flare::internal {

// A status alone proves nothing, as a relay that has run may have passed it on.
Retry JudgeRetry(const ClientCall& failed) {
  if (failed.interrupted || !(failed.never_ran || IsIdempotent(failed.request)))
    return Retry::kNever;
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

bool IsIdempotent(const ClientRequest& request) {
  return request.method && request.method->options().idempotency_level() !=
                               google::protobuf::MethodOptions::IDEMPOTENCY_UNKNOWN;
}

}  // namespace flare::internal
