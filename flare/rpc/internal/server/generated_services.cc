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
  const bool read = stream.Read(request);
  stream.CloseReader();
  if (read) return true;
  const Status why = stream.status();
  call.Fail(why.ok() ? Status(rpc::STATUS_PARSE_REQUEST, "the client sent no request") : why);
  return false;
}

}  // namespace

RpcServerController* BeginServing(ServerCall& call, google::protobuf::Message* request,
                                  const google::protobuf::Message* response) {
  call.set_response(response);
  const bool read = !request || (response ? call.ParseRequest(request)
                                          : ReadOnlyRequest(*call.AsStreaming(), request));
  return read ? &call.controller() : nullptr;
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
