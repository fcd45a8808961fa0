#pragma once

#include "flare/rpc/http_client.h"
#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/server.h"

namespace flare {

// For tests: starts `server`, which has been set up but needs no ListenOn, and opens `channel` to
// it. Calls of every kind, CallHttp too, then take the same path as in production, interceptors
// and limits included. It uses no socket: the bytes go through memory. On failure it logs why, and
// returns false.
[[nodiscard]] bool StartInProcess(Server* server, RpcChannel* channel,
                                  const RpcChannel::Options& options = RpcChannel::Options());

// The same for a client, which keeps its options. Every URL then leads to `server`, without TLS.
[[nodiscard]] bool StartInProcess(Server* server, HttpClient* client);

}  // namespace flare
