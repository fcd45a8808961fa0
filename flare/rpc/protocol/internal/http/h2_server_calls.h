// The kinds of call that arrive over HTTP/2, and how they are answered.
#pragma once

#include <memory>
#include <utility>

#include "flare/base/internal/spin_lock.h"
#include "flare/http/internal/h2/session.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/internal/server/streaming_call.h"
#include "flare/rpc/protocol/internal/http/codec.h"

namespace flare::internal {

// A server's HTTP/2 stream, as its call sees it.
class Http2Responder : public Http2Stream {
 public:
  explicit Http2Responder(Http2Session& session) : session_(session) {}

  // After the last output, the call may end.
  void Send(Http2Output&& output);
  // A whole response, but without its body if the request's method is HEAD.
  void SendResponse(const HttpResponse& response);
  void ResumeReceiving() { session_.ResumeReceiving(*this); }

 protected:
  // Before `call` is dispatched.
  void Bind(ServerCall* call) { call_ = call; }
  // Does nothing once it has been answered.
  void CancelCall();

  bool head_only_ = false;

 private:
  Http2Session& session_;
  SpinLock lock_;  // Keeps the call from ending while it is cancelled.
  ServerCall* call_ = nullptr;
};

class GrpcUnaryCall final : public ServerCall {
 public:
  GrpcUnaryCall(ServerConnection& connection, Http2Responder& responder)
      : ServerCall(connection), responder_(&responder) {}

 private:
  void WriteReply(const Payload& response) override;

  const RefPtr<Http2Responder> responder_;
};

// Its stream is given whole records.
class GrpcStreamingCall final : public StreamingCall {
 public:
  GrpcStreamingCall(ServerConnection& connection, Http2Responder& responder,
                    CompressionAlgorithm request_encoding)
      : StreamingCall(connection), responder_(&responder), request_encoding_(request_encoding) {}

  // For the reader's fiber. gRPC's interoperability service must tell.
  bool last_read_was_compressed() const { return last_read_was_compressed_; }

 private:
  void Send(const Payload* message, bool last) override;
  bool HasRoom() override { return responder_->HasRoom() && StreamingCall::HasRoom(); }
  void OnConsumed(size_t bytes) override;
  Status Unwrap(NoncontiguousBuffer* message) override;
  void WriteEnd(const Payload* message) override;

  const RefPtr<Http2Responder> responder_;
  const CompressionAlgorithm request_encoding_;
  bool has_sent_head_ = false;
  bool last_read_was_compressed_ = false;
};

// A protobuf call that is a POST to /rpc/.
class Http2RpcCall final : public ServerCall {
 public:
  Http2RpcCall(ServerConnection& connection, Http2Responder& responder,
               const RpcMediaType& media_type)
      : ServerCall(connection), responder_(&responder), media_type_(media_type) {}

 private:
  void WriteReply(const Payload& response) override;

  const RefPtr<Http2Responder> responder_;
  const RpcMediaType& media_type_;
};

class Http2PlainCall final : public HttpCall {
 public:
  Http2PlainCall(ServerConnection& connection, Http2Responder& responder)
      : HttpCall(connection), responder_(&responder) {}

 private:
  void WriteResponse(const HttpResponse& response) override { responder_->SendResponse(response); }

  const RefPtr<Http2Responder> responder_;
};

}  // namespace flare::internal
