// A statement fails with a Status that a handler can pass on as it is:
//
//   STATUS_ALREADY_EXISTS        a unique violation, and nothing else
//   STATUS_FAILED_PRECONDITION   any other constraint
//   STATUS_INVALID_ARGUMENT      a value that its type cannot hold
//   STATUS_NOT_FOUND             no row for QueryOne, and nothing else
//   STATUS_ABORTED               a deadlock or a conflict: try the whole transaction again
//   STATUS_RESOURCE_EXHAUSTED    a result over the limit, or a server that is short of something
//   STATUS_OUT_OF_SERVICE        a write to a server that only reads, as after a failover
//   STATUS_TIMEOUT, STATUS_CANCELLED, STATUS_FAIL_TO_CONNECT, STATUS_IO_ERROR   as for a call
//   STATUS_INTERNAL              the rest, such as a mistake in the SQL or in a result's types
//
// Its message has the server's, without the details that quote rows. It may quote a parameter.
#pragma once

#include <string_view>

#include "flare/base/status.h"

namespace flare::postgres {

// PostgreSQL's five-character code, such as "23505". Empty if the failure has none. It points into
// `status`.
std::string_view SqlState(const Status& status);

// Whether a COMMIT, or a statement outside a transaction, was sent and not seen to its end. Then it
// may have taken effect. After any other failure it has not, but for those with which a callback
// ends ForEach.
bool IsOutcomeUnknown(const Status& status);

}  // namespace flare::postgres
