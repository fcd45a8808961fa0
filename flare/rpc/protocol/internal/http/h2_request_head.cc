#include "flare/rpc/protocol/internal/http/h2_request_head.h"

#include <utility>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/protocol/internal/grpc/wire.h"

namespace flare::internal {
namespace {

// The memory of a larger head is not kept for the next.
constexpr size_t kMaxKeptBytes = 4096;

}  // namespace

void Http2RequestHead::Add(std::string_view name, std::string_view value) {
  bytes += name.size() + value.size();
  if (name.starts_with(':')) {
    if (name == ":path") path = value;
    if (name == ":method") method = HttpMethodFromString(value);
    if (name == ":authority") authority = value;
  } else if (name == "content-type" && IsGrpcMediaType(value)) {
    is_grpc = true;
  } else if (name == kGrpcTimeout) {
    timeout_ms = ParseGrpcTimeoutMs(value);
  } else if (name == kGrpcEncoding) {
    encoding = ParseGrpcEncoding(value);
  } else if (name == kGrpcAcceptEncoding) {
    accepts_gzip |= ListHas(value, "gzip");
  } else if (name == "cookie") {
    cookie.append(cookie.empty() ? "" : "; ").append(value);
  } else if (name != "te") {
    (IsReservedMetadataName(name) ? reserved : metadata).Append(name, value);
  }
}

void Http2RequestHead::Complete() {
  if (!cookie.empty()) metadata.Append("cookie", cookie);
}

void Http2RequestHead::Clear() {
  if (bytes > kMaxKeptBytes) return void(std::exchange(*this, {}));
  method.reset();
  path.clear();
  authority.clear();
  metadata.clear();
  reserved.clear();
  is_grpc = accepts_gzip = false;
  encoding = kUncompressed;
  timeout_ms = 0;
  bytes = 0;
  cookie.clear();
}

}  // namespace flare::internal
