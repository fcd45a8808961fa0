// HTTP/1.1: plain requests, and protobuf calls as POSTs. docs/http.md describes both.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/protocol/internal/http/media_types.h"

namespace flare::internal {

// One server codec serves all of the HTTP protocols, as a connection may mix them.
Protocol::Match DetectHttp(std::string_view prefix);
std::unique_ptr<ServerCodec> NewHttpServerCodec(ServerConnection& connection);
std::unique_ptr<ClientCodec> NewHttpRpcClientCodec(ClientConnection& connection);
std::unique_ptr<ClientCodec> NewPlainHttpClientCodec(ClientConnection& connection);

// The rest is what the two sides agree on.

inline constexpr std::string_view kRpcPathPrefix = "/rpc/";
inline constexpr std::string_view kRpcSeqNo = "Rpc-SeqNo";
inline constexpr std::string_view kRpcTimeout = "Rpc-Timeout";
inline constexpr std::string_view kRpcErrorCode = "Rpc-Error-Code";
inline constexpr std::string_view kRpcErrorReason = "Rpc-Error-Reason";
inline constexpr std::string_view kRpcNeverStarted = "Rpc-Never-Started";

// Nothing unless all of `text` is a decimal number that fits.
template <class Integer>
std::optional<Integer> ParseDecimal(std::string_view text) {
  Integer number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace flare::internal
