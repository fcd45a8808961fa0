// What generated stubs call.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <memory>
#include <optional>
#include <utility>

#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/call/interception.h"
#include "flare/rpc/internal/client/client_stream.h"
#include "flare/rpc/internal/generated.h"

namespace flare::internal {
namespace {

class MethodStream final : public ClientStream {
 public:
  MethodStream(std::shared_ptr<Channel> channel, const google::protobuf::MethodDescriptor& method,
               RpcClientController* controller)
      : ClientStream(std::move(channel), controller), request_(method, method.full_name()) {
    Open(request_);
  }

 private:
  Status OnOpening(const Channel& channel) override {
    return interception_.emplace(channel.interceptors(), &request_.method, controller()).Start();
  }
  void OnFinished() override { interception_.reset(); }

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

void StartCall(const Stub& stub, Function<void(Channel&)> call) {
  const RuntimeHold hold;
  if (hold.refusal()) [[unlikely]]
    return call(*ChannelOf(stub));
  Fiber([channel = Channel::Hold(ChannelOf(stub)), call = std::move(call)] {
    call(*channel);
  }).detach();
}

std::shared_ptr<StreamEnd> OpenStream(const Stub& stub,
                                      const google::protobuf::MethodDescriptor* method,
                                      RpcClientController* controller) {
  return std::make_shared<MethodStream>(ChannelOf(stub), *method, controller);
}

}  // namespace flare::internal
