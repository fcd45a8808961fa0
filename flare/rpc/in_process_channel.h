#pragma once

#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/server.h"

namespace flare {

// For tests: starts `server`, which has been set up but needs no ListenOn, and opens `channel` to
// it. Calls of every kind then take the same path as in production, interceptors and limits
// included. It uses no port, no file and no network: the bytes go through a Unix socket in Linux's
// abstract namespace, under a random name. On failure it logs why, and returns false.
[[nodiscard]] bool StartInProcess(Server* server, RpcChannel* channel,
                                  const RpcChannel::Options& options = RpcChannel::Options());

}  // namespace flare
