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
    if (channel.interceptors().empty()) return {};
    return interception_.emplace(channel.interceptors(), &request_.method, controller()).Start();
  }
  void OnFinished(Status* outcome) override {
    if (interception_) {
      interception_->Conclude(outcome);
      concluded_ = *outcome;
      interception_->End();
    }
    if (stand_in) stand_in->Deliver();
  }

  Status status() override { return concluded_.ok() ? ClientStream::status() : concluded_; }

  bool Write(const google::protobuf::Message* message, bool last, bool compressible) override {
    if (interception_ && message) {
      if (Status refusal = interception_->Request(*message); !refusal.ok()) {
        GiveUp(std::move(refusal));
        return false;
      }
    }
    return ClientStream::Write(message, last, compressible);
  }

  bool Read(google::protobuf::Message* message) override {
    if (finished()) return false;
    if (!request_.method.server_streaming()) return ReadOnlyReply(message);
    if (ReadMessage(message) && Passes(*message)) return true;
    Finish();
    return false;
  }

  // It counts once the call has ended well, which may be said after it.
  bool ReadOnlyReply(google::protobuf::Message* message) {
    const std::unique_ptr<google::protobuf::Message> another(message->New());
    const bool just_one = ReadMessage(message) && !ReadMessage(another.get());
    if (!just_one && status().ok()) {
      Reject(Status(rpc::STATUS_MALFORMED_DATA, "the server did not send exactly one reply"));
    }
    const bool passes = status().ok() && Passes(*message);
    Finish();
    return passes && status().ok();
  }

  // Shows it to the interceptors. Their refusal fails the call.
  bool Passes(const google::protobuf::Message& response) {
    if (!interception_) return true;
    const Status refusal = interception_->Response(response);
    if (refusal.ok()) return true;
    Reject(refusal);
    return false;
  }

  MethodRequest request_;
  std::optional<ClientInterception> interception_;
  Status concluded_;  // As the interceptors have left it. The reader's.
};

}  // namespace

Stub::Stub() : shared_(std::make_shared<Channel>()) {}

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
