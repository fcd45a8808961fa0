#include "flare/rpc/internal/generated.h"

#include <fmt/core.h>

#include "flare/rpc/internal/channel.h"

namespace flare::internal {

void FailUnimplemented(RpcServerController* controller, std::string_view method) {
  controller->SetFailed(rpc::STATUS_METHOD_NOT_FOUND, fmt::format("{} is not implemented", method));
}

Stub::Stub(std::string_view uri) : shared_(Channel::Shared(uri)) {}

Status CallMethod(Channel& channel, const google::protobuf::MethodDescriptor* method,
                  const google::protobuf::Message& request, google::protobuf::Message* response,
                  RpcClientController* controller) {
  return channel.CallMethod(method, request, response, controller);
}

}  // namespace flare::internal
