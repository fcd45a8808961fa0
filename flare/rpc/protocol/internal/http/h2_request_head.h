#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flare/http/headers.h"
#include "flare/http/request.h"
#include "flare/rpc/internal/call/compression.h"

namespace flare::internal {

// The header fields of an HTTP/2 request, sorted by what they mean to a server. Blocks of fields
// never interleave, so a connection has one of these, whose memory serves request after request.
struct Http2RequestHead {
  void Add(std::string_view name, std::string_view value);
  // After the last field.
  void Complete();
  void Clear();

  // An optional is empty if its field is malformed.
  std::optional<HttpMethod> method;
  std::string path;
  std::string authority;
  HttpHeaders metadata;
  HttpHeaders reserved;  // The fields that are not metadata, but for gRPC's own.

  bool is_grpc = false;
  bool accepts_gzip = false;
  std::optional<CompressionAlgorithm> encoding = kUncompressed;
  std::optional<uint64_t> timeout_ms = 0;

  size_t bytes = 0;
  std::string cookie;  // It may come in pieces (RFC 9113, section 8.2.3).
};

}  // namespace flare::internal
