#pragma once

#include <memory>

#include "flare/rpc/http_handler.h"

namespace flare::internal {

class ServerCore;

// /metrics: every figure of the process, and those of `server`, in Prometheus's text format.
std::unique_ptr<HttpHandler> NewMetricsPage(ServerCore& server);

}  // namespace flare::internal
