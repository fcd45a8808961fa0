// What generated services call.
#include <fmt/core.h>

#include "flare/fiber/internal/sched/current.h"
#include "flare/rpc/internal/generated.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/internal/server/streaming_call.h"

namespace flare::internal {
namespace {

// For a method that streams only its responses.
bool ReadOnlyRequest(StreamingCall& call, google::protobuf::Message* request) {
  Stream& stream = *call.stream();
  NoncontiguousBuffer second;
  const bool is_one =
      stream.Read(request) && stream.Receive(&second, kNever) == Stream::Arrival::kEnd;
  stream.CloseReader();
  Status why = stream.status();
  if (is_one && why.ok()) return true;
  call.Fail(why.ok() ? Status(rpc::STATUS_NOT_SUPPORTED, "the request must be exactly one message")
                     : std::move(why));
  return false;
}

}  // namespace

UnaryArguments BeginUnary(ServerCall& call, const google::protobuf::Message& request_type,
                          const google::protobuf::Message& response_type) {
  const MessagePair* messages = call.BeginUnary(request_type, response_type);
  if (!messages) return {};
  return {messages->request.get(), messages->response.get(), &call.controller()};
}

RpcServerController* BeginServing(ServerCall& call, google::protobuf::Message* request,
                                  const google::protobuf::Message* response) {
  call.set_response(response);
  return !request || ReadOnlyRequest(*call.AsStreaming(), request) ? &call.controller() : nullptr;
}

std::shared_ptr<StreamEnd> StreamOf(ServerCall& call) { return call.AsStreaming()->stream(); }

void EndServing(ServerCall& call) {
  WindDown();
  call.Reply();
}

void FailUnimplemented(RpcServerController* controller, std::string_view method) {
  controller->SetFailed(rpc::STATUS_METHOD_NOT_FOUND, fmt::format("{} is not implemented", method));
}

}  // namespace flare::internal
