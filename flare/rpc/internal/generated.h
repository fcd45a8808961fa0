// All that the code from our protoc plugin calls.
#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "flare/base/expected.h"
#include "flare/base/future.h"
#include "flare/base/status.h"
#include "flare/fiber/async.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/client/channel_hold.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/internal/server/streaming_call.h"
#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/rpc_client_controller.h"
#include "flare/rpc/rpc_server_controller.h"
#include "flare/rpc/service.h"
#include "flare/rpc/stream.h"

namespace flare::internal {

// The messages live on the call's stack.
template <class Base, class Request, class Response>
void ServeUnary(Base* service,
                void (Base::*handler)(const Request&, Response*, RpcServerController*),
                ServerCall& call) {
  Request request;
  Response response;
  if (!call.Begin(&request, &response)) return;
  (service->*handler)(request, &response, &call.controller());
  call.End();
}

// Reads the request of a method that streams only its responses. Fails the call if it returns
// false.
bool ReadOnlyRequest(ServerCall& call, google::protobuf::Message* request);

template <class Base, class Request, class Response>
void ServeStream(Base* service,
                 void (Base::*handler)(const Request&, StreamWriter<Response>,
                                       RpcServerController*),
                 ServerCall& call) {
  Request request;
  if (!ReadOnlyRequest(call, &request)) return;
  (service->*handler)(request, StreamWriter<Response>(call.AsStreaming()->stream()),
                      &call.controller());
}

template <class Base, class Request, class Response>
void ServeStream(Base* service,
                 void (Base::*handler)(StreamReader<Request>, Response*, RpcServerController*),
                 ServerCall& call) {
  Response response;
  call.set_response(&response);
  (service->*handler)(StreamReader<Request>(call.AsStreaming()->stream()), &response,
                      &call.controller());
  call.End();
}

template <class Base, class Request, class Response>
void ServeStream(Base* service,
                 void (Base::*handler)(StreamReader<Request>, StreamWriter<Response>,
                                       RpcServerController*),
                 ServerCall& call) {
  const std::shared_ptr<Stream>& stream = call.AsStreaming()->stream();
  (service->*handler)(StreamReader<Request>(stream), StreamWriter<Response>(stream),
                      &call.controller());
}

void FailUnimplemented(RpcServerController* controller, std::string_view method);

// The base of the stubs. They are cheap to copy, and thread-safe.
class Stub {
 public:
  // Stubs that are made from the same URI share their connections. If it is bad, calls say why.
  explicit Stub(std::string_view uri);
  // `channel` must outlive the stub.
  explicit Stub(RpcChannel* channel) : borrowed_(channel) {}

  // A friend rather than a member, so that it cannot collide with the name of a method.
  friend const std::shared_ptr<Channel>& ChannelOf(const Stub& stub) {
    return stub.flare_channel();
  }

 private:
  const std::shared_ptr<Channel>& flare_channel() const {
    return borrowed_ ? borrowed_->channel_ : shared_;
  }

  RpcChannel* borrowed_ = nullptr;
  std::shared_ptr<Channel> shared_;
};

Status CallMethod(Channel& channel, const google::protobuf::MethodDescriptor* method,
                  const google::protobuf::Message& request, google::protobuf::Message* response,
                  RpcClientController* controller);

template <class Response>
Expected<Response, Status> CallUnary(Channel& channel,
                                     const google::protobuf::MethodDescriptor* method,
                                     const google::protobuf::Message& request,
                                     RpcClientController* controller) {
  Expected<Response, Status> result = Response();
  if (Status status = CallMethod(channel, method, request, &*result, controller); !status.ok()) {
    result = std::move(status);
  }
  return result;
}

template <class Response>
Expected<Response, Status> CallUnary(const Stub& stub,
                                     const google::protobuf::MethodDescriptor* method,
                                     const google::protobuf::Message& request,
                                     RpcClientController* controller) {
  return CallUnary<Response>(*ChannelOf(stub), method, request, controller);
}

// Copies the request, so that only the controller must outlive the call.
template <class Response, class Request>
Future<Expected<Response, Status>> CallUnaryAsync(const Stub& stub,
                                                  const google::protobuf::MethodDescriptor* method,
                                                  const Request& request,
                                                  RpcClientController* controller) {
  const RuntimeHold hold;
  if (hold.refusal()) [[unlikely]] {
    return MakeReadyFuture(CallUnary<Response>(stub, method, request, controller));
  }
  return fiber::Async(
      [channel = ChannelHold(ChannelOf(stub)), method, request = request, controller] {
        return CallUnary<Response>(*channel, method, request, controller);
      });
}

std::shared_ptr<Stream> OpenStream(const Stub& stub,
                                   const google::protobuf::MethodDescriptor* method,
                                   RpcClientController* controller);

template <class Request, class Response>
StreamReader<Response> CallStream(const Stub& stub,
                                  const google::protobuf::MethodDescriptor* method,
                                  const Request& request, RpcClientController* controller) {
  std::shared_ptr<Stream> stream = OpenStream(stub, method, controller);
  stream->Write(&request, /*last=*/true);
  return StreamReader<Response>(std::move(stream));
}

template <class Request, class Response>
std::pair<StreamReader<Response>, StreamWriter<Request>> CallStream(
    const Stub& stub, const google::protobuf::MethodDescriptor* method,
    RpcClientController* controller) {
  const std::shared_ptr<Stream> stream = OpenStream(stub, method, controller);
  return {StreamReader<Response>(stream), StreamWriter<Request>(stream)};
}

}  // namespace flare::internal
