// The formats of Connect, after its "Protocol Reference", and what gRPC-Web has in common with it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/http/response.h"
#include "flare/rpc/internal/call/message_encoding.h"

namespace flare::internal {

// For "proto" and "json".
std::optional<Encoding> EncodingOfCodec(std::string_view codec);

// The record that ends a response, which its `flags` tell from a message.
void AppendEndRecord(char flags, std::string_view text, NoncontiguousBuffer* out);

// At least 1 ms. Nothing unless the value is up to 10 digits.
std::optional<uint64_t> ParseConnectTimeoutMs(std::string_view value);

// What a GET says in its query, and a POST in its fields and its body. Absent parts are empty.
struct ConnectQuery {
  std::string codec;
  std::string compression;
  std::string message;
};
// A failure is STATUS_INVALID_ARGUMENT, and names the parameter.
Expected<ConnectQuery, Status> ParseConnectQuery(std::string_view target);

// Connect has gRPC's codes, each with a name and with the HTTP status of a unary call.
HttpStatus HttpStatusOfConnectError(const Status& failure);
std::string ConnectErrorJson(const Status& failure);
std::string ConnectEndJson(const Status& status, const HttpHeaders& trailers);

}  // namespace flare::internal
