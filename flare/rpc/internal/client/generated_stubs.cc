// What generated stubs call.
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/internal/client/channel_hold.h"
#include "flare/rpc/internal/client/client_stream.h"
#include "flare/rpc/internal/generated.h"

namespace flare::internal {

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
  Fiber([channel = ChannelHold(ChannelOf(stub)), call = std::move(call)] {
    call(*channel);
  }).detach();
}

std::shared_ptr<StreamEnd> OpenStream(const Stub& stub,
                                      const google::protobuf::MethodDescriptor* method,
                                      RpcClientController* controller) {
  return ClientStream::Open(ChannelOf(stub), *method, controller);
}

}  // namespace flare::internal
