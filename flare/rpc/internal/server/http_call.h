#pragma once

#include <string_view>

#include "flare/http/request.h"
#include "flare/http/response.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/internal/server/streaming_call.h"

namespace flare::internal {

// A plain HTTP request, whichever version of HTTP brought it. `Base` is ServerCall or
// StreamingCall.
template <class Base>
class HttpCallOn : public Base {
 public:
  using Base::Base;

  HttpRequest& http_request() { return http_request_; }
  HttpResponse& http_response() { return http_response_; }

 private:
  const HttpHeaders& headers() final { return http_request_.headers(); }
  size_t HeadBytes() final {
    return http_request_.uri().size() + http_request_.headers().ByteSize();
  }
  int CountedCode() const final {
    const auto code = static_cast<int>(http_response_.status());
    return this->status().ok() && code >= 400 ? code : this->status().code();
  }

  HttpRequest http_request_;
  HttpResponse http_response_;
};

// Moves the call's request(), unless that is empty, into `request` as its body, decompressed. Fails
// the call if it returns false.
bool MoveBody(ServerCall& call, HttpRequest* request);

// One whose bodies are whole. Until it runs, its body is in request(), where it is counted like
// that of any other call.
class HttpCall : public HttpCallOn<ServerCall> {
 public:
  static constexpr bool kStreams = false;

  using HttpCallOn::HttpCallOn;

  // Whether all of the request was there when the call began.
  static bool came_whole() { return true; }
  // Puts the body into http_request(), unless it is there. Fails the call if it returns false.
  bool TakeBody() { return MoveBody(*this, &http_request()); }
};

// One that can serve a handler that streams, and also one that does not, since a filter may have
// the choice.
class StreamingHttpCall : public HttpCallOn<StreamingCall> {
 public:
  static constexpr bool kStreams = true;

  using HttpCallOn::HttpCallOn;

  // As HttpCall's. TakeBody waits for the rest of the body.
  virtual bool came_whole() const = 0;
  virtual bool TakeBody() = 0;
  // For a handler that streams. A body that has been taken is its first piece.
  virtual HttpStream& OpenStream() = 0;
};

inline HttpServerContext ContextOf(ServerCall& call) {
  const RpcServerController& controller = call.controller();
  return {controller.GetRemotePeer(), controller.GetTimestampReceived(),
          controller.GetPeerIdentity()};
}

// Makes `response` an error with one line of plain text.
void SetHttpError(HttpStatus status, std::string_view cause, HttpResponse* response);

// The HTTP status for a call that failed with `code`.
HttpStatus HttpStatusOfFailure(int code);
// The reverse, for a call that a filter has answered. It is never 0.
int FailureOfHttpStatus(HttpStatus status);

}  // namespace flare::internal
