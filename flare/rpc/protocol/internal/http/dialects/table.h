// The dialects of HTTP that a server speaks, over either version. docs/design/protocols.md adds
// one.
#pragma once

#include <memory>

#include "flare/rpc/protocol/internal/http/exchange.h"

namespace flare::internal {

// Makes the call that answers a request, or returns null if the request is not in this dialect. It
// gives the call a method, or fails it. It runs on the strand before the body has arrived, and the
// views in `head` last only until it returns.
using HttpDialect = std::unique_ptr<ServerCall>(HttpExchange& exchange,
                                                const HttpRequestHead& head);

HttpDialect GrpcDialect;     // ../../grpc/server.cc
HttpDialect GrpcWebDialect;  // ../../web/grpc_web.cc
HttpDialect ConnectDialect;  // ../../web/connect.cc
HttpDialect RpcDialect;      // rpc.cc
HttpDialect RestDialect;     // rest.cc
HttpDialect PlainDialect;    // plain.cc

// In the order in which they are asked. The last takes every request.
inline constexpr HttpDialect* kHttpDialects[] = {GrpcDialect,    RpcDialect,  GrpcWebDialect,
                                                 ConnectDialect, RestDialect, PlainDialect};

}  // namespace flare::internal
