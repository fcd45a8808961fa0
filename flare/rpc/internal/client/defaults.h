#pragma once

#include <chrono>

#include "flare/io/tls.h"

namespace flare::internal {

// What the process's flags say about channels and calls that do not say otherwise.
struct ClientDefaults {
  std::chrono::milliseconds timeout{2000};
  int max_connections_per_server = 0;  // 0: one for each group.
  TlsClientOptions tls;
};

// Written only while no runtime is running.
inline ClientDefaults& Defaults() {
  static auto& defaults = *new ClientDefaults;
  return defaults;
}

}  // namespace flare::internal
