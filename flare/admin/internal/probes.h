// The pages that an orchestrator or a load balancer polls.
#pragma once

#include <memory>

#include "flare/rpc/http_handler.h"

namespace flare::internal {

class ServerCore;

// Always 200: that it answers at all shows that workers read sockets and run fibers.
std::unique_ptr<HttpHandler> NewLivenessProbe();

// 200 while `server` should be sent calls, and otherwise 503 with the reason. Overload is none:
// taking a busy server out of rotation only overloads the others.
std::unique_ptr<HttpHandler> NewReadinessProbe(const ServerCore& server);

}  // namespace flare::internal
