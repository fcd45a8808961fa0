#pragma once

#include <string_view>

#include "flare/http/request.h"
#include "flare/http/response.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/internal/server/server_call.h"

namespace flare::internal {

// A plain HTTP request, whichever version of HTTP brought it. Until it runs, its body is in
// request(), where it is counted like that of any other call.
class HttpCall : public ServerCall {
 public:
  using ServerCall::ServerCall;

  HttpRequest& http_request() { return http_request_; }
  HttpResponse& http_response() { return http_response_; }

  // Moves the body into http_request(), decompressed, unless it is there. Fails the call if it
  // returns false.
  bool TakeBody();

 private:
  const HttpHeaders& headers() final { return http_request_.headers(); }
  size_t HeadBytes() final { return http_request_.uri().size() + BytesOf(http_request_.headers()); }
  int CountedCode() const final {
    const auto code = static_cast<int>(http_response_.status());
    return status().ok() && code >= 400 ? code : status().code();
  }

  HttpRequest http_request_;
  HttpResponse http_response_;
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
