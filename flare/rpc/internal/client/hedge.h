#pragma once

#include "flare/rpc/internal/client/attempts.h"

namespace flare::internal {

// Like ticket.Call(call). But if that has not ended after `delay`, and `attempts` allows it, a
// second attempt goes to another server. The first outcome that is not worth a retry is left in
// `call`, and the other attempt is given up; if there is none, `call` has its own.
void CallHedged(Ticket& ticket, ClientCall& call, Duration delay, Attempts& attempts);

}  // namespace flare::internal
