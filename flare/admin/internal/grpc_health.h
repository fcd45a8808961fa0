#pragma once

namespace flare::internal {

class ServerCore;

// Has `server` answer grpc.health.v1.Health with what /readyz would say, for itself and for each of
// its services, unless the application has its own.
void AddGrpcHealth(ServerCore& server);

}  // namespace flare::internal
