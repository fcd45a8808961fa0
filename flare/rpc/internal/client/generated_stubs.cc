// What generated stubs call.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/message.h>

#include <memory>
#include <optional>
#include <utility>

#include "flare/rpc/internal/call/interception.h"
#include "flare/rpc/internal/client/async_call.h"
#include "flare/rpc/internal/client/client_stream.h"
#include "flare/rpc/internal/generated.h"

namespace flare::internal {
namespace {

// A base, so that it outlives ClientStream.
struct WithStandIn {
  const RefPtr<StandIn> stand_in;
};

class MethodStream final : private WithStandIn, public ClientStream {
 public:
  MethodStream(std::shared_ptr<Channel> channel, const google::protobuf::MethodDescriptor& method,
               RpcClientController* controller)
      : WithStandIn{StandIn::For(controller)},
        ClientStream(std::move(channel), stand_in ? &stand_in->controller() : nullptr),
        request_(method, method.full_name()) {
    request_.idempotent_by_protocol = method.options().idempotency_level() !=
                                      google::protobuf::MethodOptions::IDEMPOTENCY_UNKNOWN;
    Open(request_);
  }

 private:
  Status OnOpening(const Channel& channel) override {
    return interception_.emplace(channel.interceptors(), &request_.method, controller()).Start();
  }
  void OnFinished() override {
    interception_.reset();
    if (stand_in) stand_in->Deliver();
  }

  bool Read(google::protobuf::Message* message) override {
    if (request_.method.server_streaming()) return ClientStream::Read(message);
    if (finished()) return false;
    // The only reply counts once the call has ended well, which may be said after it.
    const std::unique_ptr<google::protobuf::Message> another(message->New());
    const bool just_one = ReadMessage(message) && !ReadMessage(another.get());
    if (!just_one && status().ok()) {
      Reject(Status(rpc::STATUS_MALFORMED_DATA, "the server did not send exactly one reply"));
    }
    Finish();
    return status().ok();
  }

  MethodRequest request_;
  std::optional<ClientInterception> interception_;
};

}  // namespace

Stub::Stub(std::string_view uri) : shared_(Channel::Shared(uri)) {}

Status CallMethod(Channel& channel, const google::protobuf::MethodDescriptor* method,
                  const google::protobuf::Message& request, google::protobuf::Message* response,
                  RpcClientController* controller) {
  return channel.CallMethod(method, request, response, controller);
}

void StartCall(const Stub& stub, const google::protobuf::MethodDescriptor* method,
               RpcClientController* controller, Function<void(AsyncCall&)> body) {
  AsyncCall::Start(ChannelOf(stub), method, controller, std::move(body));
}

Status RunCall(AsyncCall& call, const google::protobuf::Message& request,
               google::protobuf::Message* response) {
  return call.Run(request, response);
}

std::shared_ptr<StreamEnd> OpenStream(const Stub& stub,
                                      const google::protobuf::MethodDescriptor* method,
                                      RpcClientController* controller) {
  return std::make_shared<MethodStream>(ChannelOf(stub), *method, controller);
}

}  // namespace flare::internal
