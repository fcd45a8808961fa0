// HTTP/2, and gRPC on top of it. docs/grpc.md describes both.
#pragma once

#include "flare/rpc/internal/call/protocol.h"

namespace flare::internal {

// One server codec serves gRPC and all of the HTTP protocols, as a connection may mix them.
Protocol::Match DetectHttp2(std::string_view prefix);
std::unique_ptr<ServerCodec> NewHttp2ServerCodec(ServerConnection& connection);
std::unique_ptr<ClientCodec> NewGrpcClientCodec(ClientConnection& connection);

}  // namespace flare::internal
