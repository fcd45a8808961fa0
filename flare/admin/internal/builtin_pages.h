#pragma once

#include <memory>

#include "flare/rpc/http_handler.h"

namespace flare::internal {

class ServerCore;

// Has `host` answer the pages that tell about `served`. They are the same server, unless the pages
// have a port of their own. A path that the application has taken stays the application's.
void AddBuiltinPages(ServerCore& served, ServerCore& host);

// Its parts follow, each of which has a file of its own.

// /metrics: every figure of the process, and those of the subjects of `host`, added up.
std::unique_ptr<HttpHandler> NewMetricsPage(ServerCore& host);

// Has `host` serve /inspect and its views of its subjects, to the peers that they allow.
void AddStatusPage(ServerCore& host);

// Has `host` serve the profiles below /debug/pprof/, to the same peers.
void AddProfilePages(ServerCore& host);

// Has `server` answer grpc.health.v1.Health with what /readyz would say, for itself and for each of
// its services, unless the application has its own.
void AddGrpcHealth(ServerCore& server);

// Has `server` answer gRPC's reflection, v1 and v1alpha, unless the application has its own. It
// tells of the files of the server's services and their imports, and of nothing else in the
// process.
void AddGrpcReflection(ServerCore& server);

}  // namespace flare::internal
