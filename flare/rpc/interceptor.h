// Code that runs around every protobuf call of a server or a channel, on every protocol, streams
// included. Plain HTTP has filters instead, and an Authenticator sees both.
//
// A call goes in through the interceptors in the order in which they were added, with OnCallStart
// and OnRequest, and comes out in the reverse order, with OnResponse, OnStatus and OnCallEnd. One
// that returns a failure ends the call with it, and those behind it do not see that call or
// message. Each whose OnCallStart was called gets one OnStatus and one OnCallEnd.
//
// Many calls use an interceptor at once, but one call's functions never overlap. They may wait.
#pragma once

#include "flare/base/status.h"

namespace google::protobuf {
class Message;
class MethodDescriptor;
}  // namespace google::protobuf

namespace flare {

class RpcClientController;
class RpcServerController;

// Runs on the call's fiber, so a fiber::ExecutionLocal carries what it finds to the handler. A
// stream's messages are seen on the fibers that read and write them. An exception fails the call,
// as a handler's does.
class ServerInterceptor {
 public:
  virtual ~ServerInterceptor() = default;

  // Before the request is parsed.
  virtual Status OnCallStart(const google::protobuf::MethodDescriptor& /*method*/,
                             RpcServerController* /*controller*/) {
    return {};
  }

  // For each message, before the handler gets it.
  virtual Status OnRequest(const google::protobuf::MethodDescriptor& /*method*/,
                           const google::protobuf::Message& /*request*/,
                           const RpcServerController& /*controller*/) {
    return {};
  }

  // For each message, before it is sent. A unary call that has failed has none.
  virtual Status OnResponse(const google::protobuf::MethodDescriptor& /*method*/,
                            const google::protobuf::Message& /*response*/,
                            const RpcServerController& /*controller*/) {
    return {};
  }

  // Before the status is sent, whether or not it is ok. Returns the one to send instead, and may
  // add trailers. A failure cannot become a success: it stands if this returns ok.
  virtual Status OnStatus(const google::protobuf::MethodDescriptor& /*method*/,
                          const Status& status, RpcServerController* /*controller*/) noexcept {
    return status;
  }

  // After the handler has returned, and the call has been answered. The controller has the status
  // that was sent, which is another if the call was cancelled or its response could not be sent.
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

  // For each message, before it is sent. Only the controller's settings may be read.
  virtual Status OnRequest(const google::protobuf::MethodDescriptor& /*method*/,
                           const google::protobuf::Message& /*request*/,
                           const RpcClientController& /*controller*/) {
    return {};
  }

  // For each message, before the caller gets it.
  virtual Status OnResponse(const google::protobuf::MethodDescriptor& /*method*/,
                            const google::protobuf::Message& /*response*/,
                            const RpcClientController& /*controller*/) {
    return {};
  }

  // Before the caller gets the status, whether or not it is ok. Returns the one to give instead. A
  // failure cannot become a success: it stands if this returns ok.
  virtual Status OnStatus(const google::protobuf::MethodDescriptor& /*method*/,
                          const Status& status, RpcClientController* /*controller*/) noexcept {
    return status;
  }

  // When the controller has the outcome. For a stream, these two come when its reader has come to
  // the end or is closed.
  virtual void OnCallEnd(const google::protobuf::MethodDescriptor& /*method*/,
                         const RpcClientController& /*controller*/) noexcept {}
};

}  // namespace flare
