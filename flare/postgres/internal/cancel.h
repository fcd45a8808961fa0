#pragma once

#include <libpq-fe.h>

#include "flare/base/status.h"
#include "flare/fiber/internal/context/wait_limit.h"

namespace flare::internal::postgres {

// Asks the server, over a new connection, to stop what `session` is doing. It holds no thread,
// which PQcancel would.
//
// The server signals the session's process, and then hangs up; only that counts as success. The
// process handles the signal before it can read another statement, and ignores it if it is idle.
// So after a success, the request cannot hit a later statement. After a failure it might, and the
// session must not be used again.
Status RequestCancel(PGconn* session, const WaitLimit& limit);

}  // namespace flare::internal::postgres
