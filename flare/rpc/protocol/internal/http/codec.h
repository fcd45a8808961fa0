// HTTP: plain requests, and protobuf calls as POSTs. docs/reference/http.md describes both.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "flare/rpc/internal/call/protocol.h"

namespace flare::internal {

// A server has one codec for each version, which serves every dialect. See exchange.h.
Protocol::Match DetectHttp(std::string_view prefix);
Protocol::Match DetectHttp2(std::string_view prefix);
std::unique_ptr<ServerCodec> NewHttpServerCodec(ServerConnection& connection);
std::unique_ptr<ServerCodec> NewHttp2ServerCodec(ServerConnection& connection);

std::unique_ptr<ClientCodec> NewHttpRpcClientCodec(ClientConnection& connection);
std::unique_ptr<ClientCodec> NewPlainHttpClientCodec(ClientConnection& connection);

// The rest is what the two sides agree on.

// The Content-Type of a protobuf call. Each is a protocol of its own.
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

inline constexpr std::string_view kRpcPathPrefix = "/rpc/";
inline constexpr std::string_view kRpcSeqNo = "Rpc-SeqNo";
inline constexpr std::string_view kRpcTimeout = "Rpc-Timeout";
inline constexpr std::string_view kRpcErrorCode = "Rpc-Error-Code";
inline constexpr std::string_view kRpcErrorReason = "Rpc-Error-Reason";
inline constexpr std::string_view kRpcNeverStarted = "Rpc-Never-Started";
// In front of the name of a trailer that travels in the head, as a sized response has no others.
inline constexpr std::string_view kRpcTrailerPrefix = "Rpc-Trailer-";
inline constexpr std::string_view kStreamSuccess = "success";  // As a stream's kRpcErrorCode.

// A client asks with "Connection: rpc-multiplex" whether calls may share a connection, and a server
// that answers in any order repeats it. That field is for one hop, so a proxy does not pass it on.
inline constexpr std::string_view kMultiplexOption = "rpc-multiplex";

// A client asks with "Rpc-Framing: length" for a stream whose messages do not depend on chunks, and
// a server that understands repeats it. The body is then frames: a kind, a big-endian uint32, and
// so many bytes. The last is the end, whose bytes are the decimal status, a space and the reason.
// A failure's details, as in Rpc-Error-Details, are a frame just before that.
inline constexpr std::string_view kRpcFraming = "Rpc-Framing";
inline constexpr std::string_view kLengthFraming = "length";
inline constexpr size_t kStreamFrameHeadBytes = 5;
enum class StreamFrameKind : uint8_t { kMessage = 0, kEnd = 1, kDetails = 2 };

// A chunk of no bytes would end the response. This stands for an empty binary message: field number
// 2^29 - 1 with the value 0, which a parser that does not know it passes over.
inline constexpr std::string_view kEmptyMessageChunk("\xF8\xFF\xFF\xFF\x0F\x00", 6);

}  // namespace flare::internal
