#include "flare/rpc/internal/generated.h"

#include <fmt/core.h>

#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/internal/client/client_stream.h"

namespace flare::internal {

bool ReadOnlyRequest(ServerCall& call, google::protobuf::Message* request) {
  Stream& stream = *call.AsStreaming()->stream();
  const bool read = stream.Read(request);
  stream.CloseReader();
  if (read) return true;
  const Status why = stream.status();
  call.Fail(why.ok() ? Status(rpc::STATUS_PARSE_REQUEST, "the client sent no request") : why);
  return false;
}

void FailUnimplemented(RpcServerController* controller, std::string_view method) {
  controller->SetFailed(rpc::STATUS_METHOD_NOT_FOUND, fmt::format("{} is not implemented", method));
}

Stub::Stub(std::string_view uri) : shared_(Channel::Shared(uri)) {}

Status CallMethod(Channel& channel, const google::protobuf::MethodDescriptor* method,
                  const google::protobuf::Message& request, google::protobuf::Message* response,
                  RpcClientController* controller) {
  return channel.CallMethod(method, request, response, controller);
}

std::shared_ptr<Stream> OpenStream(const Stub& stub,
                                   const google::protobuf::MethodDescriptor* method,
                                   RpcClientController* controller) {
  return ClientStream::Open(ChannelOf(stub), *method, controller);
}

}  // namespace flare::internal
