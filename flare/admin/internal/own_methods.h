#pragma once

#include <vector>

#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {

// The methods and routes that the program has added, without those that come with every server.
inline std::vector<Method*> OwnMethodsOf(ServerCore& server) {
  std::vector<Method*> methods = server.AllMethods();
  std::erase_if(methods, [&](const Method* method) {
    return method->limits().exempt || method->is_probe() ||
           method->name().starts_with("grpc.reflection.") ||
           method == server.http_routes().NotFound();
  });
  return methods;
}

}  // namespace flare::internal
