// A server stream over HTTP/1.1: a chunked response, with one message in each chunk and the call's
// status in its trailer. docs/protocols.md describes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "flare/rpc/internal/server/streaming_call.h"
#include "flare/rpc/protocol/internal/http/h1_server_calls.h"

namespace flare::internal {

// A chunk of no bytes would end the response. This stands for an empty binary message: field number
// 2^29 - 1 with the value 0, which a parser that does not know it passes over.
inline constexpr std::string_view kEmptyMessageChunk("\xF8\xFF\xFF\xFF\x0F\x00", 6);

inline constexpr std::string_view kStreamSuccess = "success";

// It writes straight to the connection, so every earlier reply must have been sent, and no other
// call may start until `slot` has been.
class Http1StreamingCall final : public StreamingCall {
 public:
  Http1StreamingCall(ServerConnection& connection, const HttpReplySlot& slot,
                     HttpReplyQueue::Ticket ticket)
      : StreamingCall(connection), slot_(slot), ticket_(ticket) {}

 private:
  void Send(const Payload* message, bool last) override;
  void WriteEnd(const Payload* message) override;
  void SendHeadOnce();

  HttpReplySlot slot_;
  const HttpReplyQueue::Ticket ticket_;
  bool head_sent_ = false;
};

}  // namespace flare::internal
