#include "flare/rpc/internal/call/metadata.h"

#include <fmt/core.h>

#include <algorithm>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr std::string_view kReservedPrefixes[] = {"rpc-", "grpc-"};
constexpr std::string_view kReservedNames[] = {"content-type",
                                               "content-length",
                                               "content-encoding",
                                               "host",
                                               "connection",
                                               "keep-alive",
                                               "transfer-encoding",
                                               "te",
                                               "trailer",
                                               "upgrade",
                                               "expect",
                                               "accept-encoding"};

}  // namespace

[[gnu::flatten]] bool IsReservedMetadataName(std::string_view name) {
  const auto begins_name = [&](std::string_view prefix) {
    return EqualsIgnoringCase(name.substr(0, prefix.size()), prefix);
  };
  const auto is_name = [&](std::string_view other) { return EqualsIgnoringCase(name, other); };
  return std::ranges::any_of(kReservedPrefixes, begins_name) ||
         std::ranges::any_of(kReservedNames, is_name);
}

Status CheckMetadata(const HttpHeaders& metadata) {
  size_t bytes = 0;
  for (const auto& [name, value] : metadata) {
    if (IsReservedMetadataName(name)) {
      return Status(rpc::STATUS_SERIALIZE_REQUEST,
                    fmt::format("the metadata name \"{}\" is reserved for protocols", name));
    }
    bytes += name.size() + value.size() + kFieldOverheadBytes;
  }
  if (bytes <= kMaxMetadataBytes) return {};
  return Status(
      rpc::STATUS_SERIALIZE_REQUEST,
      fmt::format("{} bytes of metadata exceed the limit of {}", bytes, kMaxMetadataBytes));
}

}  // namespace flare::internal
