// One check in front of all that a server serves. docs/guide/securing.md shows it at work.
#pragma once

#include <string>
#include <string_view>

#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/http/headers.h"
#include "flare/http/request.h"

namespace google::protobuf {
class MethodDescriptor;
}  // namespace google::protobuf

namespace flare {

class RpcServerController;

// Is asked about each call on each protocol, streams and plain HTTP included; see
// Server::SetAuthenticator. It runs on the call's fiber, after any HTTP filters, and before the
// interceptors and the parsing of the request. It may wait, and many calls use it at once.
//
// It is not asked on the admin port, nor about the built-in probes: /healthz, /readyz and gRPC's
// health service.
class Authenticator {
 public:
  // What is known of a call. Exactly one of `method` and `http_request` is not null.
  struct Call {
    const google::protobuf::MethodDescriptor* method;
    const HttpRequest* http_request;  // Do not count on its body.
    // The call's metadata, or all the header fields of a plain request. Binary values are in
    // base64 here; the controller's GetRequestMetadata has their bytes.
    const HttpHeaders& metadata;
    // Has the peer, its certificate and the deadline. Response metadata, such as WWW-Authenticate,
    // goes with a refusal.
    RpcServerController* controller;
  };

  virtual ~Authenticator() = default;

  // Returns who is calling, which the handler finds in RpcServerController::GetPrincipal or
  // HttpServerContext::principal; a fiber::ExecutionLocal can carry more. A failure, most often
  // STATUS_UNAUTHENTICATED, is the call's answer. An exception fails the call too.
  virtual Expected<std::string, Status> Authenticate(const Call& call) = 0;
};

}  // namespace flare
