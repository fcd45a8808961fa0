#pragma once

#include <chrono>
#include <functional>

#include "flare/rpc/server.h"

namespace flare::internal {

// What the process's flags say about servers and channels.
struct RpcDefaults {
  std::chrono::milliseconds timeout{2000};
  int max_connections_per_server = 0;  // 0: one for each group.
  std::function<void(Server::Options*)> override_server_options;
};

// Written only while no runtime is running.
inline RpcDefaults& Defaults() {
  static auto& defaults = *new RpcDefaults;
  return defaults;
}

}  // namespace flare::internal
