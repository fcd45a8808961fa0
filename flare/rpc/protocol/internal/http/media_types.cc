#include "flare/rpc/protocol/internal/http/media_types.h"

#include <fmt/core.h>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {

SpokenMediaTypes::SpokenMediaTypes(const ServerCore& server) {
  for (size_t i = 0; i != kRpcMediaTypes.size(); ++i) {
    spoken_[i] = server.Speaks(kRpcMediaTypes[i].protocol);
  }
}

const RpcMediaType* SpokenMediaTypes::Find(std::string_view content_type) const {
  const std::string_view name = TrimBlanks(TakeUntil(&content_type, ';'));
  for (size_t i = 0; i != kRpcMediaTypes.size(); ++i) {
    if (spoken_[i] && EqualsIgnoringCase(name, kRpcMediaTypes[i].name)) return &kRpcMediaTypes[i];
  }
  return nullptr;
}

std::string SpokenMediaTypes::WhyNot(std::string_view content_type) const {
  std::string list;
  for (size_t i = 0; i != kRpcMediaTypes.size(); ++i) {
    if (spoken_[i]) list.append(list.empty() ? "" : ", ").append(kRpcMediaTypes[i].name);
  }
  return fmt::format("Content-Type is \"{}\", and must be one of: {}", content_type, list);
}

}  // namespace flare::internal
