// All that the code from our protoc plugin calls. Users compile it, so it shows them as little of
// the inside as it can.
#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "flare/base/expected.h"
#include "flare/base/future.h"
#include "flare/base/internal/function.h"
#include "flare/base/status.h"
#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/rpc_client_controller.h"
#include "flare/rpc/rpc_server_controller.h"
#include "flare/rpc/service.h"
#include "flare/rpc/stream.h"

namespace flare::internal {

// The server's side.

struct UnaryArguments {
  const google::protobuf::Message* request;
  google::protobuf::Message* response;
  RpcServerController* controller;
};

// The messages are the call's, which replies when the method returns. All are null if it has
// failed.
UnaryArguments BeginUnary(ServerCall& call, const google::protobuf::Message& request_type,
                          const google::protobuf::Message& response_type);

template <class Base, class Request, class Response>
void ServeUnary(Base* service,
                void (Base::*handler)(const Request&, Response*, RpcServerController*),
                ServerCall& call) {
  const auto [request, response, controller] =
      BeginUnary(call, Request::default_instance(), Response::default_instance());
  if (!controller) return;
  (service->*handler)(static_cast<const Request&>(*request), static_cast<Response*>(response),
                      controller);
}

// A streaming method's messages live on its stack.

// Reads the call's one request, unless `request` is null, and notes where its one response will be.
// Returns null if that has failed the call.
RpcServerController* BeginServing(ServerCall& call, google::protobuf::Message* request,
                                  const google::protobuf::Message* response);
std::shared_ptr<StreamEnd> StreamOf(ServerCall& call);
// The handler has returned.
void EndServing(ServerCall& call);

template <class Base, class Request, class Response>
void ServeStream(Base* service,
                 void (Base::*handler)(const Request&, StreamWriter<Response>,
                                       RpcServerController*),
                 ServerCall& call) {
  Request request;
  RpcServerController* const controller = BeginServing(call, &request, nullptr);
  if (controller) (service->*handler)(request, StreamWriter<Response>(StreamOf(call)), controller);
}

template <class Base, class Request, class Response>
void ServeStream(Base* service,
                 void (Base::*handler)(StreamReader<Request>, Response*, RpcServerController*),
                 ServerCall& call) {
  Response response;
  (service->*handler)(StreamReader<Request>(StreamOf(call)), &response,
                      BeginServing(call, nullptr, &response));
  EndServing(call);
}

template <class Base, class Request, class Response>
void ServeStream(Base* service,
                 void (Base::*handler)(StreamReader<Request>, StreamWriter<Response>,
                                       RpcServerController*),
                 ServerCall& call) {
  (service->*handler)(StreamReader<Request>(StreamOf(call)), StreamWriter<Response>(StreamOf(call)),
                      BeginServing(call, nullptr, nullptr));
}

void FailUnimplemented(RpcServerController* controller, std::string_view method);

// The client's side.

// The base of the stubs. They are cheap to copy, and thread-safe. Their methods are virtual, so
// that a test can derive a mock.
class Stub {
 public:
  // Stubs that are made from the same URI share their connections. If it is bad, calls say why.
  explicit Stub(std::string_view uri);
  // `channel` must live whenever a call is begun.
  explicit Stub(RpcChannel* channel) : borrowed_(channel) {}
  Stub(const Stub&) = default;
  Stub(Stub&&) noexcept = default;
  Stub& operator=(const Stub&) = default;
  Stub& operator=(Stub&&) noexcept = default;
  virtual ~Stub() = default;

  // A friend rather than a member, so that it cannot collide with the name of a method.
  friend const std::shared_ptr<Channel>& ChannelOf(const Stub& stub) {
    return stub.flare_channel();
  }

 protected:
  // For a mock. The methods that it does not override fail with STATUS_INVALID_CHANNEL.
  Stub();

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
Expected<Response, Status> CallUnary(const Stub& stub,
                                     const google::protobuf::MethodDescriptor* method,
                                     const google::protobuf::Message& request,
                                     RpcClientController* controller) {
  Expected<Response, Status> result = Response();
  Status status = CallMethod(*ChannelOf(stub), method, request, &*result, controller);
  if (!status.ok()) result = std::move(status);
  return result;
}

// AsyncCall::Start and AsyncCall::Run.
class AsyncCall;
void StartCall(const Stub& stub, const google::protobuf::MethodDescriptor* method,
               RpcClientController* controller, Function<void(AsyncCall&)> body);
Status RunCall(AsyncCall& call, const google::protobuf::Message& request,
               google::protobuf::Message* response);

// Copies the request, so that none of the arguments needs to outlive the call.
template <class Response, class Request>
Future<Expected<Response, Status>> CallUnaryAsync(const Stub& stub,
                                                  const google::protobuf::MethodDescriptor* method,
                                                  const Request& request,
                                                  RpcClientController* controller) {
  Promise<Expected<Response, Status>> promise;
  auto future = promise.GetFuture();
  StartCall(stub, method, controller,
            [request = request, promise = std::move(promise)](AsyncCall& call) mutable {
              Fulfil(promise, [&] {
                Expected<Response, Status> result = Response();
                Status status = RunCall(call, request, &*result);
                if (!status.ok()) result = std::move(status);
                return result;
              });
            });
  return future;
}

std::shared_ptr<StreamEnd> OpenStream(const Stub& stub,
                                      const google::protobuf::MethodDescriptor* method,
                                      RpcClientController* controller);

template <class Request, class Response>
StreamReader<Response> CallStream(const Stub& stub,
                                  const google::protobuf::MethodDescriptor* method,
                                  const Request& request, RpcClientController* controller) {
  std::shared_ptr<StreamEnd> stream = OpenStream(stub, method, controller);
  stream->Write(&request, /*last=*/true, /*compressible=*/true);
  return StreamReader<Response>(std::move(stream));
}

template <class Request, class Response>
std::pair<StreamReader<Response>, StreamWriter<Request>> CallStream(
    const Stub& stub, const google::protobuf::MethodDescriptor* method,
    RpcClientController* controller) {
  const std::shared_ptr<StreamEnd> stream = OpenStream(stub, method, controller);
  return {StreamReader<Response>(stream), StreamWriter<Request>(stream)};
}

}  // namespace flare::internal
