#include "flare/rpc/rpc_channel.h"

#include <google/protobuf/message.h>

#include "flare/base/internal/hash.h"
#include "flare/base/logging.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/client/plain_http.h"

namespace flare {
namespace {

// `given` may be ours, of another kind, or null.
void Call(internal::Channel& channel, const google::protobuf::MethodDescriptor* method,
          google::protobuf::RpcController* given, const google::protobuf::Message& request,
          google::protobuf::Message* response) {
  auto* ours = dynamic_cast<RpcClientController*>(given);
  const Status status = channel.CallMethod(method, request, response, ours);
  if (given && !ours && !status.ok()) given->SetFailed(status.ToString());
}

}  // namespace

RpcChannel::RpcChannel() : channel_(std::make_shared<internal::Channel>()) {}

RpcChannel::~RpcChannel() = default;

bool RpcChannel::Open(std::string_view uri, const Options& options) {
  channel_ = std::make_shared<internal::Channel>(uri, options);
  if (!GetOpenStatus().ok()) FLARE_LOG_WARNING("{}", GetOpenStatus().message());
  return GetOpenStatus().ok();
}

const Status& RpcChannel::GetOpenStatus() const { return channel_->open_status(); }

void RpcChannel::CallMethod(const google::protobuf::MethodDescriptor* method,
                            google::protobuf::RpcController* controller,
                            const google::protobuf::Message* request,
                            google::protobuf::Message* response, google::protobuf::Closure* done) {
  if (!done) return Call(*channel_, method, controller, *request, response);
  const internal::RuntimeHold hold;
  if (hold.refusal()) {
    Call(*channel_, method, controller, *request, response);
    return done->Run();
  }
  std::unique_ptr<google::protobuf::Message> copy(request->New());
  copy->CopyFrom(*request);
  Fiber([=, channel = internal::Channel::Hold(channel_), copy = std::move(copy)] {
    Call(*channel, method, controller, *copy, response);
    done->Run();
  }).detach();
}

Expected<HttpResponse, Status> RpcChannel::CallHttp(const HttpRequest& request,
                                                    RpcClientController* controller) {
  if (!controller) {
    RpcClientController defaults;
    return CallHttp(request, &defaults);
  }
  const internal::RuntimeHold hold;
  if (hold.refusal()) return internal::Channel::Refuse(hold.refusal(), *controller);
  std::optional<HttpRequest> gzipped;
  if (controller->settings_.compression == rpc::COMPRESSION_ALGORITHM_GZIP) {
    internal::GzipBody(&gzipped.emplace(request));
    gzipped->headers().Set(internal::kAcceptEncoding, "gzip");
  }
  HttpResponse response;
  internal::PlainHttpRequest outgoing("HTTP", gzipped ? *gzipped : request, response);
  NoncontiguousBuffer unused;
  Status& status = controller->outcome_.status;
  if (!internal::Channel::Call(*channel_, outgoing, *controller).Run(&unused)) return status;
  if (!gzipped) return response;
  status = internal::DecompressBody(internal::ClientConnection::kMaxReplyBytes, &response);
  if (!status.ok()) return status = internal::UnparsableResponse(status);
  return response;
}

void RpcClientController::SetBalancingKey(std::string_view key) {
  settings_.key = internal::HashBytes(key);
}

}  // namespace flare
