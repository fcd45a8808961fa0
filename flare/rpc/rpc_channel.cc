#include "flare/rpc/rpc_channel.h"

#include <google/protobuf/message.h>

#include "flare/base/internal/hash.h"
#include "flare/base/logging.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/client/async_call.h"
#include "flare/rpc/internal/client/plain_http.h"

namespace flare {
namespace {

// Decompresses a plain HTTP response, if it is given one. The codec has put the body there.
class Inflater final : public internal::Channel::Call::Reader {
 public:
  Inflater(const internal::Channel& channel, HttpResponse* response)
      : channel_(channel), response_(response) {}

  Status Read(NoncontiguousBuffer& /*body*/) override {
    if (!response_) return {};
    const Status status = internal::DecompressBody(channel_.max_reply_bytes(), response_);
    return status.ok() ? Status() : internal::UnparsableResponse(status);
  }

 private:
  const internal::Channel& channel_;
  HttpResponse* const response_;
};

}  // namespace

RpcChannel::RpcChannel()
    : channel_(std::make_shared<internal::Channel>()), http_channel_(channel_) {}

RpcChannel::~RpcChannel() = default;

bool RpcChannel::Open(std::string_view uri, const Options& options) {
  http_channel_ = channel_ = std::make_shared<internal::Channel>(uri, options);
  if (!GetOpenStatus().ok()) FLARE_LOG_WARNING("{}", GetOpenStatus().message());
  return GetOpenStatus().ok();
}

const Status& RpcChannel::GetOpenStatus() const { return channel_->open_status(); }

void RpcChannel::CallMethod(const google::protobuf::MethodDescriptor* method,
                            google::protobuf::RpcController* controller,
                            const google::protobuf::Message* request,
                            google::protobuf::Message* response, google::protobuf::Closure* done) {
  auto* const ours = dynamic_cast<RpcClientController*>(controller);
  const auto report = [foreign = ours ? nullptr : controller](const Status& status) {
    if (foreign && !status.ok()) foreign->SetFailed(status.ToString());
  };
  if (!done) return report(channel_->CallMethod(method, *request, response, ours));

  std::unique_ptr<google::protobuf::Message> copy(request->New());
  copy->CopyFrom(*request);
  internal::AsyncCall::Start(channel_, method, ours,
                             [=, copy = std::move(copy)](internal::AsyncCall& call) {
                               report(call.Run(*copy, response));
                               if (!call.over_limit()) return done->Run();
                               // Not here: it may take a lock that the caller holds, or call again.
                               Fiber([done] { done->Run(); }).detach();
                               internal::Yield();
                             });
}

Expected<HttpResponse, Status> RpcChannel::CallHttp(const HttpRequest& request,
                                                    RpcClientController* controller) {
  if (controller) return http_channel_->CallHttp(request, *controller);
  RpcClientController defaults;
  return http_channel_->CallHttp(request, defaults);
}

Expected<HttpResponse> internal::Channel::CallHttp(const HttpRequest& request,
                                                   RpcClientController& controller) {
  const RuntimeHold hold;
  if (hold.refusal()) return Refuse(hold.refusal(), controller);
  std::optional<HttpRequest> gzipped;
  if (controller.settings_.compression == rpc::COMPRESSION_ALGORITHM_GZIP) {
    GzipBody(&gzipped.emplace(request));
    gzipped->headers().Set(kAcceptEncoding, "gzip");
  }
  HttpResponse response;
  PlainHttpRequest outgoing("HTTP", gzipped ? *gzipped : request, response);
  Inflater inflater(*this, gzipped ? &response : nullptr);
  if (Call(*this, outgoing, controller).Run(inflater)) return response;
  return controller.outcome_.status;
}

void RpcClientController::SetBalancingKey(std::string_view key) {
  settings_.key = internal::HashBytes(key);
}

}  // namespace flare
