// Code that runs around every protobuf call of a server or a channel, on every protocol, streams
// included. Plain HTTP has filters instead, and an Authenticator sees both.
//
// Interceptors start in the order in which they were added. One that returns a failure ends the
// call with it, and those behind it never see the call. Each whose OnCallStart was called gets one
// OnCallEnd, in the reverse order. Many calls use an interceptor at once, and it may wait.
#pragma once

#include "flare/base/status.h"

namespace google::protobuf {
class MethodDescriptor;
}  // namespace google::protobuf

namespace flare {

class RpcClientController;
class RpcServerController;

// Runs on the call's fiber, so a fiber::ExecutionLocal carries what it finds to the handler. An
// exception fails the call, as a handler's does.
class ServerInterceptor {
 public:
  virtual ~ServerInterceptor() = default;

  // Before the request is parsed.
  virtual Status OnCallStart(const google::protobuf::MethodDescriptor& /*method*/,
                             RpcServerController* /*controller*/) {
    return {};
  }

  // After the handler has returned, and the call has been answered.
  virtual void OnCallEnd(const google::protobuf::MethodDescriptor& /*method*/,
                         const RpcServerController& /*controller*/) noexcept {}
};

// Runs once for a call, however many attempts that takes.
class ClientInterceptor {
 public:
  virtual ~ClientInterceptor() = default;

  // Before anything is sent. It may change the controller's settings.
  virtual Status OnCallStart(const google::protobuf::MethodDescriptor& /*method*/,
                             RpcClientController* /*controller*/) {
    return {};
  }

  // When the controller has the outcome. For a stream, that is when its reader has come to the end
  // or is closed.
  virtual void OnCallEnd(const google::protobuf::MethodDescriptor& /*method*/,
                         const RpcClientController& /*controller*/) noexcept {}
};

}  // namespace flare
