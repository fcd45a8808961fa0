#include "flare/rpc/internal/client/channel.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>

#include <map>
#include <mutex>
#include <vector>

#include "flare/base/internal/abandon.h"
#include "flare/base/internal/forked.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/http/request.h"
#include "flare/io/internal/tls_context.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/call/interception.h"
#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/client/attempts.h"
#include "flare/rpc/internal/client/client_stream.h"
#include "flare/rpc/internal/client/defaults.h"
#include "flare/rpc/internal/client/hedge.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxUnusedSharedChannels = 256;

struct SharedChannels {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Channel>, std::less<>> by_uri;
};

SharedChannels& TheSharedChannels() {
  static auto& channels = *new SharedChannels;
  return channels;
}

void DecompressReply(ClientCall& call) {
  const Status status =
      Decompress(call.packing, ClientConnection::kMaxReplyBytes, &call.response, &call.attachment);
  if (status.ok()) return;
  call.attachment.Clear();
  call.status =
      Status(rpc::STATUS_PARSE_RESPONSE, "cannot parse the response: " + status.message());
}

}  // namespace

Channel::Channel() : open_status_(rpc::STATUS_INVALID_CHANNEL, "the channel is not open") {}

Channel::Channel(std::string_view uri, const RpcChannel::Options& options)
    : interceptors_(options.interceptors) {
  if (const Status status = Open(uri, options); !status.ok()) {
    open_status_ =
        Status(rpc::STATUS_INVALID_CHANNEL,
               fmt::format("cannot open a channel to \"{}\": {}", uri, status.message()));
  }
}

Channel::~Channel() {
  if (InForkedChild()) Abandon(std::move(backends_));
}

std::shared_ptr<Channel> Channel::Shared(std::string_view uri) {
  if (WhyNoRuntime()) return std::make_shared<Channel>(uri, RpcChannel::Options());
  auto& [mutex, by_uri] = TheSharedChannels();
  {
    const std::lock_guard lock(mutex);
    if (const auto found = by_uri.find(uri); found != by_uri.end()) return found->second;
  }
  auto channel = std::make_shared<Channel>(uri, RpcChannel::Options());
  if (!channel->open_status().ok()) return channel;
  // Closing a channel may wait, so none is destroyed under the lock.
  std::vector<std::shared_ptr<Channel>> unused;
  const std::lock_guard lock(mutex);
  if (by_uri.size() >= kMaxUnusedSharedChannels) {
    for (auto& entry : by_uri) {
      if (entry.second.use_count() == 1) unused.push_back(std::move(entry.second));
    }
    std::erase_if(by_uri, [](const auto& entry) { return !entry.second; });
  }
  return by_uri.try_emplace(std::string(uri), channel).first->second;
}

void Channel::DropShared() {
  decltype(SharedChannels::by_uri) dropped;  // Outlives the lock.
  const std::lock_guard lock(TheSharedChannels().mutex);
  dropped.swap(TheSharedChannels().by_uri);
}

Status Channel::Refuse(const char* why, RpcClientController& controller) {
  Yield();  // A fiber that calls in a loop must still let its worker stop.
  controller.outcome_ = {};
  controller.outcome_.sent = controller.outcome_.received = ReadSteadyClock();
  return controller.outcome_.status = Status(rpc::STATUS_INVALID_CHANNEL, why);
}

Status Channel::Open(std::string_view uri, const RpcChannel::Options& options) {
  const RuntimeHold hold;
  if (hold.refusal()) return Status(rpc::STATUS_INVALID_CHANNEL, hold.refusal());
  const auto parsed = ParseUri(uri);
  if (!parsed) return parsed.error();
  const auto protocol = FindProtocol(parsed->scheme);
  if (!protocol) return protocol.error();
  Expected<std::shared_ptr<TlsContext>, Status> tls;
  if (options.tls || parsed->tls)
    tls =
        TlsContext::ForClient(options.tls.value_or(Defaults().tls), std::string((*protocol)->alpn));
  if (!tls) return tls.error();
  auto backends = BackendSet::Open(**protocol, uri, parsed->target, options, std::move(*tls));
  if (!backends) return backends.error();

  protocol_ = *protocol;
  backends_ = std::move(*backends);
  budget_ = std::make_unique<RetryBudget>(Scheduler::Get().group_count());
  anchors_ = std::vector<ChannelHold::Anchor>(Scheduler::Get().group_count());
  return {};
}

Status Channel::CallMethod(const google::protobuf::MethodDescriptor* method,
                           const google::protobuf::Message& request,
                           google::protobuf::Message* response, RpcClientController* controller) {
  if (!controller) {
    RpcClientController defaults;
    return CallMethod(method, request, response, &defaults);
  }
  const RuntimeHold hold;
  if (hold.refusal()) [[unlikely]]
    return Refuse(hold.refusal(), *controller);
  if (interceptors_.empty()) return Exchange(method, request, response, controller);
  ClientInterception interception(interceptors_, method, *controller);
  controller->outcome_ = {};
  if (Status refusal = interception.Start(); !refusal.ok()) {
    return controller->outcome_.status = std::move(refusal);
  }
  return Exchange(method, request, response, controller);
}

Status Channel::Exchange(const google::protobuf::MethodDescriptor* method,
                         const google::protobuf::Message& request,
                         google::protobuf::Message* response, RpcClientController* controller) {
  const auto fail = [&](int code, const char* what, const Status& cause) {
    return controller->outcome_.status = Status(code, what + cause.message());
  };
  const Encoding encoding = protocol_ ? protocol_->encoding : Encoding::kBinary;
  ClientRequest outgoing;
  outgoing.method = method;
  if (const Status encoded = outgoing.body.Encode(request, encoding); !encoded.ok()) {
    controller->outcome_ = {};
    return fail(rpc::STATUS_SERIALIZE_REQUEST, "cannot serialise the request: ", encoded);
  }
  NoncontiguousBuffer reply;
  if (Status status = Call(outgoing, &reply, *controller); !status.ok()) return status;
  if (const Status decoded = DecodeMessage(reply, encoding, response); !decoded.ok()) {
    return fail(rpc::STATUS_PARSE_RESPONSE, "cannot parse the response: ", decoded);
  }
  return {};
}

Status Channel::Call(ClientRequest& request, NoncontiguousBuffer* response,
                     RpcClientController& controller) {
  const std::string_view name =
      request.method ? std::string_view(request.method->full_name()) : "HTTP";
  request.metadata = &controller.settings_.metadata;
  Status status = GetCurrentTrace().trace_id.empty()
                      ? Begin(request, response, controller)
                      : BeginTraced(name, request, response, controller);
  if (!request.stream) {
    CallMetrics::Of(CallMetrics::Side::kClient, name)
        .Record(status.code(), controller.outcome_.received - controller.outcome_.sent);
  }
  return status;
}

Status Channel::BeginTraced(std::string_view name, ClientRequest& request,
                            NoncontiguousBuffer* response, RpcClientController& controller) {
  if (request.stream) {  // It outlasts this function, and has no span on this side.
    HttpHeaders& metadata = request.stream->traced_metadata() = *request.metadata;
    WriteTraceContext(GetCurrentTrace(), &metadata);
    request.metadata = &metadata;
    return Begin(request, response, controller);
  }
  const TracedCall traced(GetCurrentTrace());
  HttpHeaders metadata;
  HttpRequest http_request;
  if (request.http_request) {
    WriteTraceContext(traced.context(), &(http_request = *request.http_request).headers());
    request.http_request = &http_request;
  } else {
    WriteTraceContext(traced.context(), &(metadata = *request.metadata));
    request.metadata = &metadata;
  }
  Status status = Begin(request, response, controller);
  request.http_request = nullptr;
  request.metadata = nullptr;
  traced.End(Span::Kind::kClient, name, controller.outcome_.sent, status);
  return status;
}

Status Channel::Begin(ClientRequest& request, NoncontiguousBuffer* response,
                      RpcClientController& controller) {
  const RpcClientController::Settings& settings = controller.settings_;
  RpcClientController::Outcome& outcome = controller.outcome_;
  const SteadyTime now = outcome.sent = outcome.received = ReadSteadyClock();
  outcome.attachment.Clear();
  outcome.metadata.reset();
  if (!open_status_.ok()) return outcome.status = open_status_;

  request.compression = settings.compression;
  if (request.compression != kUncompressed) request.body.Compress(request.compression);
  request.attachment = &settings.attachment;
  if (!settings.metadata.empty()) {
    if (Status fault = CheckMetadata(settings.metadata); !fault.ok()) {
      return outcome.status = std::move(fault);
    }
  }
  const Duration usual = request.stream ? Duration::max() : Duration(Defaults().timeout);
  request.deadline =
      settings.deadline ? *settings.deadline : TimeAfter(settings.timeout.value_or(usual), now);
  request.cancellation = &controller.cancellation_;
  request.parent = settings.detached ? nullptr : CallScope::Current();
  if (request.parent) request.deadline = std::min(request.deadline, request.parent->deadline());
  if (request.cancellation->cancelled() || (request.parent && request.parent->cancelled())) {
    return outcome.status = Status(rpc::STATUS_CANCELLED, "the call was cancelled before it began");
  }
  if (now >= request.deadline) {
    return outcome.status =
               Status(rpc::STATUS_TIMEOUT, "the deadline passed before the call began");
  }
  return outcome.status = Attempt(request, response, controller);
}

Status Channel::Attempt(const ClientRequest& request, NoncontiguousBuffer* response,
                        RpcClientController& controller) {
  const RpcClientController::Settings& settings = controller.settings_;
  RpcClientController::Outcome& outcome = controller.outcome_;
  SteadyTime now = outcome.sent;
  Attempts attempts(*backends_, *budget_, settings.key, settings.max_retries);
  Ticket ticket = attempts.First(now);
  if (!ticket) return backends_->NoPeer();

  const bool hedged = settings.hedging_delay && !request.stream && IsIdempotent(request);
  while (true) {
    ClientCall call(request, now);
    hedged ? CallHedged(ticket, call, *settings.hedging_delay, attempts) : ticket.Call(call);
    now = call.status.ok() ? TaskStartTime() : ReadSteadyClock();
    if (!call.status.ok() && (ticket = attempts.After(call, now))) continue;

    if (call.packing.algorithm != kUncompressed && call.status.ok()) DecompressReply(call);
    *response = std::move(call.response);
    outcome.attachment = std::move(call.attachment);
    outcome.metadata = std::move(call.response_metadata);
    outcome.received = std::max(now, outcome.sent);
    return std::move(call.status);
  }
}

}  // namespace flare::internal
