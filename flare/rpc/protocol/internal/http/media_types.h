// The Content-Types of protobuf calls over HTTP, each of which is a protocol of its own.
#pragma once

#include <array>
#include <bitset>
#include <string>
#include <string_view>

#include "flare/rpc/internal/call/message_encoding.h"

namespace flare::internal {

class ServerCore;

struct RpcMediaType {
  std::string_view name;
  std::string_view protocol;
  Encoding encoding;
};

inline constexpr std::array<RpcMediaType, 4> kRpcMediaTypes = {{
    {"application/x-protobuf", "http+pb", Encoding::kBinary},
    {"application/json", "http+json", Encoding::kJson},
    {"application/x-proto3-json", "http+proto3-json", Encoding::kJson},
    {"text/x-protobuf", "http+pb-text", Encoding::kText},
}};

// Those that one server speaks.
class SpokenMediaTypes {
 public:
  explicit SpokenMediaTypes(const ServerCore& server);

  bool any() const { return spoken_.any(); }
  // Null if the value of that field names none of them.
  const RpcMediaType* Find(std::string_view content_type) const;
  // What to tell the client then.
  std::string WhyNot(std::string_view content_type) const;

 private:
  std::bitset<kRpcMediaTypes.size()> spoken_;
};

}  // namespace flare::internal
