#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "flare/rpc/naming/name_resolver.h"

namespace flare {
struct EtcdOptions;
}  // namespace flare

namespace flare::internal {

struct NamingTarget {
  std::string_view text;              // What follows "://".
  std::string_view dns_servers;       // As in RpcChannel::Options.
  uint16_t default_port = 0;          // As in Uri.
  const EtcdOptions* etcd = nullptr;  // Null: as the flags say.
};

// One that is built in, or registered.
Expected<std::unique_ptr<NameResolver>> NewNameResolver(std::string_view name, NamingTarget target);

Expected<std::unique_ptr<NameResolver>> NewListResolver(NamingTarget target);
Expected<std::unique_ptr<NameResolver>> NewFileResolver(NamingTarget target);
Expected<std::unique_ptr<NameResolver>> NewEtcdResolver(NamingTarget target);

}  // namespace flare::internal
