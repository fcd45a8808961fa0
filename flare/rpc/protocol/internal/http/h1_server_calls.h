// The two kinds of call that arrive over HTTP/1, and how they are answered.
#pragma once

#include <cstdint>
#include <string_view>

#include "flare/http/internal/h1/writer.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/protocol/internal/http/codec.h"
#include "flare/rpc/protocol/internal/http/reply_queue.h"

namespace flare::internal {

// Adds the Rpc- fields that tell a protobuf client of `failure`.
void AddRpcFailureFields(const Status& failure, bool never_started, HttpHeaders* headers);

// What the reply to one request has to know about that request. Exactly one Send is called.
struct HttpReplySlot {
  // HTTP/1's go-away. Has the reply say that the connection closes, if it takes no more calls and
  // that costs no other call its reply.
  void CloseIfLast(const ServerConnection& connection);

  void SendResponse(const HttpResponse& response) const;
  void SendMessage(const Payload& message, bool gzipped) const;
  // Says what failed in the body and, to a protobuf call, in the Rpc- fields too.
  void SendFailure(HttpStatus http_status, const Status& failure) const;
  void Send(std::string_view head, const Payload& body) const;

  HttpReplyQueue* queue = nullptr;
  const RpcMediaType* media_type = nullptr;
  uint64_t number = 0;  // The request's Rpc-SeqNo if it is multiplexed, or else its ticket.
  HttpPersistence persistence = HttpPersistence::kImplied;
  bool is_rpc = false;
  bool multiplexed = false;
  bool head_only = false;
  bool never_started = false;
};

class Http1RpcCall final : public ServerCall {
 public:
  Http1RpcCall(ServerConnection& connection, const HttpReplySlot& slot)
      : ServerCall(connection), slot_(slot) {}

 private:
  void WriteReply(const Payload& response) override;

  HttpReplySlot slot_;
};

class Http1PlainCall final : public HttpCall {
 public:
  Http1PlainCall(ServerConnection& connection, const HttpReplySlot& slot)
      : HttpCall(connection), slot_(slot) {}

 private:
  void WriteResponse(const HttpResponse& response) override;

  HttpReplySlot slot_;
};

}  // namespace flare::internal
