#include "flare/rpc/internal/client/channel.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "flare/base/internal/abandon.h"
#include "flare/base/internal/forked.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/io/internal/tls_context.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/call/interception.h"
#include "flare/rpc/internal/call/parsed_size.h"
#include "flare/rpc/internal/client/call.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxUnusedSharedChannels = 256;

// Together, the groups keep at most a sixteenth of the limit unused.
size_t SparePlaces(size_t limit, size_t groups) {
  return std::min<size_t>(limit / groups / 32, 64);
}

Status CheckTimes(const RpcChannel::Options& options) {
  if (options.keepalive_time.count() <= 0 || options.keepalive_timeout.count() <= 0) {
    return Status(EINVAL, "keepalive_time and keepalive_timeout must be above zero");
  }
  return options.idle_timeout.count() < 0 ? Status(EINVAL, "idle_timeout is below zero") : Status();
}

class MessageReader final : public Channel::Call::Reader {
 public:
  MessageReader(const Channel& channel, Encoding encoding, google::protobuf::Message* message)
      : channel_(channel), encoding_(encoding), message_(message) {}

  Status Read(NoncontiguousBuffer& body) override {
    if (body.ByteSize() >= kMinWeighedBytes) [[unlikely]] {
      Status room = CheckParsedReply(body, encoding_, *message_, channel_.max_reply_bytes());
      if (!room.ok()) return room;
    }
    const Status decoded = DecodeMessage(body, encoding_, message_);
    return decoded.ok() ? Status() : UnparsableResponse(decoded);
  }

 private:
  const Channel& channel_;
  const Encoding encoding_;
  google::protobuf::Message* const message_;
};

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

Channel::Channel(std::string_view uri, const RpcChannel::Options& options,
                 std::shared_ptr<TlsContext> tls)
    : interceptors_(options.interceptors) {
  if (const Status status = Open(uri, options, std::move(tls)); !status.ok()) {
    open_status_ = Status(
        rpc::STATUS_INVALID_CHANNEL,
        fmt::format("cannot open a channel to \"{}\": {}", WithoutPassword(uri), status.message()));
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

Status Channel::RefuseExcess(const google::protobuf::MethodDescriptor& method,
                             RpcClientController* controller) const {
  Status status(rpc::STATUS_OVERLOADED,
                fmt::format("the call was not sent: the channel is at its limit of {} asynchronous "
                            "calls in flight (RpcChannel::Options::max_async_calls)",
                            max_holds_));
  CallMetrics::Of(CallMetrics::Side::kClient, method.full_name())
      .Record(status.code(), Duration(1));
  if (controller) {
    controller->outcome_ = {};
    controller->outcome_.sent = controller->outcome_.received = ReadSteadyClock();
    controller->outcome_.status = status;
  }
  return status;
}

size_t Channel::max_reply_bytes() const { return backends_->connection_options().max_reply_bytes; }

Status Channel::Open(std::string_view uri, const RpcChannel::Options& options,
                     std::shared_ptr<TlsContext> given_tls) {
  const RuntimeHold hold;
  if (hold.refusal()) return Status(rpc::STATUS_INVALID_CHANNEL, hold.refusal());
  if (Status fault = CheckTimes(options); !fault.ok()) return fault;
  auto rules = RuleBook::From(options, Defaults().timeout);
  if (!rules) return rules.error();
  const auto parsed = ParseUri(uri);
  if (!parsed) return parsed.error();
  const auto protocol = FindProtocol(parsed->scheme);
  if (!protocol) return protocol.error();
  if (!(*protocol)->new_client_codec) {
    return Status(rpc::STATUS_NOT_SUPPORTED,
                  fmt::format("{} is only served; call with grpc:// instead", parsed->scheme));
  }
  Expected<std::shared_ptr<TlsContext>, Status> tls = std::move(given_tls);
  if (!*tls && (options.tls || parsed->tls))
    tls =
        TlsContext::ForClient(options.tls.value_or(Defaults().tls), std::string((*protocol)->alpn));
  if (!tls) return tls.error();
  auto backends = BackendSet::Open(**protocol, uri, parsed->target, options, std::move(*tls));
  if (!backends) return backends.error();

  protocol_ = *protocol;
  target_ = WithoutPassword(parsed->target);
  backends_ = std::move(*backends);
  budget_ = std::make_unique<RetryBudget>(Scheduler::Get().group_count());
  anchors_ = std::vector<Anchor>(Scheduler::Get().group_count());
  rules_ = std::move(*rules);
  if (options.max_async_calls != 0) max_holds_ = options.max_async_calls;
  spare_places_ = SparePlaces(max_holds_, anchors_.size());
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
  Status status = interception.Start();
  if (status.ok()) status = interception.Request(request);
  if (status.ok()) status = Exchange(*method, request, response, *controller);
  if (status.ok()) status = interception.Response(*response);
  interception.Conclude(&(controller->outcome_.status = std::move(status)));
  return controller->outcome_.status;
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
  MessageReader reader(*this, encoding, response);
  return Call(*this, outgoing, controller).Run(reader) ? Status() : controller.outcome_.status;
}

Channel::Hold::Hold(const std::shared_ptr<Channel>& channel) {
  Anchor& anchor = channel->anchors_[CurrentGroup().index() % channel->anchors_.size()];
  const SpinGuard guard(anchor.lock);
  if (anchor.holds == anchor.places) {
    size_t taken = channel->places_taken_.load();
    size_t more = 0;
    do {
      more = std::min(channel->spare_places_ + 1, channel->max_holds_ - taken);
      if (more == 0) return;
    } while (!channel->places_taken_.compare_exchange_weak(taken, taken + more));
    anchor.places += more;
  }
  if (anchor.holds++ == 0) anchor.channel = channel;
  anchor_ = &anchor;
}

void Channel::Hold::Release() {
  if (!anchor_) return;
  Anchor& anchor = *std::exchange(anchor_, nullptr);
  std::shared_ptr<Channel> last;  // Outlives the guard, whose lock is a part of the channel.
  const SpinGuard guard(anchor.lock);
  Channel& channel = *anchor.channel;
  if (const size_t unused = anchor.places - --anchor.holds; unused > 2 * channel.spare_places_) {
    anchor.places -= unused - channel.spare_places_;
    channel.places_taken_ -= unused - channel.spare_places_;
  }
  if (anchor.holds == 0) last = std::move(anchor.channel);
}

}  // namespace flare::internal
