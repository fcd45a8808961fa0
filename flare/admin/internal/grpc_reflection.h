#pragma once

namespace flare::internal {

class ServerCore;

// Has `server` answer gRPC's reflection, v1 and v1alpha, unless the application has its own. It
// tells of the files of the server's services and their imports, and of nothing else in the
// process.
void AddGrpcReflection(ServerCore& server);

}  // namespace flare::internal
