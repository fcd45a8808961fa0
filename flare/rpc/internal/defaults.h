#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "flare/rpc/server.h"

namespace flare::internal {

class ServerCore;

// What the process's flags, and the layers above, say about servers and channels.
struct RpcDefaults {
  std::chrono::milliseconds timeout{2000};
  int max_connections_per_server = 0;  // 0: one for each group.
  TlsClientOptions tls;
  std::function<void(Server::Options*)> override_server_options;
  std::string method_limits;  // As ParseMethodLimits reads it.
  void (*add_builtin_pages)(ServerCore& served, ServerCore& host) = nullptr;
  void (*before_server_start)() = nullptr;
};

// Written only while no runtime is running.
inline RpcDefaults& Defaults() {
  static auto& defaults = *new RpcDefaults;
  return defaults;
}

}  // namespace flare::internal
