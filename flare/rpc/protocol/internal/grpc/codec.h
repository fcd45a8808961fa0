// gRPC's client. Its server is in server.cc, and docs/reference/grpc.md describes both.
#pragma once

#include "flare/rpc/internal/call/protocol.h"

namespace flare::internal {

std::unique_ptr<ClientCodec> NewGrpcClientCodec(ClientConnection& connection);

}  // namespace flare::internal
