#include "flare/rpc/internal/client/channel.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <map>
#include <mutex>
#include <vector>

#include "flare/base/internal/abandon.h"
#include "flare/base/internal/forked.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/io/internal/tls_context.h"
#include "flare/rpc/internal/call/interception.h"
#include "flare/rpc/internal/client/call.h"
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
  anchors_ = std::vector<Anchor>(Scheduler::Get().group_count());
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
  if (interceptors_.empty()) return Exchange(*method, request, response, *controller);
  ClientInterception interception(interceptors_, method, *controller);
  controller->outcome_ = {};
  if (Status refusal = interception.Start(); !refusal.ok()) {
    return controller->outcome_.status = std::move(refusal);
  }
  return Exchange(*method, request, response, *controller);
}

Status Channel::Exchange(const google::protobuf::MethodDescriptor& method,
                         const google::protobuf::Message& request,
                         google::protobuf::Message* response, RpcClientController& controller) {
  const Encoding encoding = protocol_ ? protocol_->encoding : Encoding::kBinary;
  MethodRequest outgoing(method, method.full_name());
  outgoing.idempotent =
      method.options().idempotency_level() != google::protobuf::MethodOptions::IDEMPOTENCY_UNKNOWN;
  if (const Status encoded = outgoing.body.Encode(request, encoding); !encoded.ok()) {
    controller.outcome_ = {};
    return controller.outcome_.status = Status(
               rpc::STATUS_SERIALIZE_REQUEST, "cannot serialise the request: " + encoded.message());
  }
  const CompressionAlgorithm compression = controller.settings_.compression;
  if (compression != kUncompressed) outgoing.body.Compress(compression);
  NoncontiguousBuffer reply;
  if (!Call(*this, outgoing, controller).Run(&reply)) return controller.outcome_.status;
  if (const Status decoded = DecodeMessage(reply, encoding, response); !decoded.ok()) {
    return controller.outcome_.status = UnparsableResponse(decoded);
  }
  return {};
}

Channel::Hold::Hold(const std::shared_ptr<Channel>& channel)
    : anchor_(&channel->anchors_[CurrentGroup().index() % channel->anchors_.size()]) {
  const SpinGuard guard(anchor_->lock);
  if (anchor_->holds++ == 0) anchor_->channel = channel;
}

void Channel::Hold::Release() {
  std::shared_ptr<Channel> last;  // Outlives the guard, whose lock is a part of the channel.
  const SpinGuard guard(anchor_->lock);
  if (--anchor_->holds == 0) last = std::move(anchor_->channel);
}

}  // namespace flare::internal
