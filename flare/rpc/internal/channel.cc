#include "flare/rpc/internal/channel.h"

#include <fmt/core.h>

#include <map>
#include <mutex>

#include "flare/fiber/internal/group.h"
#include "flare/fiber/internal/scheduler.h"
#include "flare/rpc/internal/backend.h"
#include "flare/rpc/internal/defaults.h"
#include "flare/rpc/internal/uri.h"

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

Channel::Channel(std::string_view uri, const RpcChannel::Options& options) {
  if (const Status status = Open(uri, options); !status.ok()) {
    open_status_ =
        Status(rpc::STATUS_INVALID_CHANNEL,
               fmt::format("cannot open a channel to \"{}\": {}", uri, status.message()));
  }
}

Channel::~Channel() = default;

std::shared_ptr<Channel> Channel::Shared(std::string_view uri) {
  auto& [mutex, by_uri] = TheSharedChannels();
  {
    const std::lock_guard lock(mutex);
    if (const auto found = by_uri.find(uri); found != by_uri.end()) return found->second;
  }
  auto channel = std::make_shared<Channel>(uri, RpcChannel::Options());
  if (!channel->open_status().ok()) return channel;
  const std::lock_guard lock(mutex);
  if (by_uri.size() >= kMaxUnusedSharedChannels) {
    std::erase_if(by_uri, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  return by_uri.try_emplace(std::string(uri), std::move(channel)).first->second;
}

void Channel::DropShared() {
  const std::lock_guard lock(TheSharedChannels().mutex);
  TheSharedChannels().by_uri.clear();
}

Status Channel::Open(std::string_view uri, const RpcChannel::Options& options) {
  const auto parsed = ParseUri(uri);
  if (!parsed) return parsed.error();
  const auto protocol = FindProtocol(parsed->scheme);
  if (!protocol) return protocol.error();
  if (!options.override_nslb.empty() && options.override_nslb != "list+rr") {
    return Status(
        rpc::STATUS_NOT_SUPPORTED,
        fmt::format("override_nslb is \"{}\", and there is only list+rr", options.override_nslb));
  }
  const auto addresses = ResolveAddressList(parsed->target);
  if (!addresses) return addresses.error();

  protocol_ = *protocol;
  turns_ = std::vector<Turn>(Scheduler::Get().group_count());
  const int connections = options.max_connections_per_server > 0
                              ? options.max_connections_per_server
                              : Defaults().max_connections_per_server;
  for (const ServerAddress& address : *addresses) {
    backends_.push_back(std::make_unique<Backend>(*protocol_, address, connections));
  }
  return {};
}

Status Channel::CallMethod(const google::protobuf::MethodDescriptor* method,
                           const google::protobuf::Message& request,
                           google::protobuf::Message* response, RpcClientController* controller) {
  if (!controller) {
    RpcClientController defaults;
    return CallMethod(method, request, response, &defaults);
  }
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
  const RpcClientController::Settings& settings = controller.settings_;
  RpcClientController::Outcome& outcome = controller.outcome_;
  SteadyTime now = outcome.sent = outcome.received = ReadSteadyClock();
  outcome.attachment.Clear();
  if (!open_status_.ok()) return outcome.status = open_status_;

  request.attachment = &settings.attachment;
  request.deadline = settings.deadline
                         ? *settings.deadline
                         : TimeAfter(settings.timeout.value_or(Defaults().timeout), now);
  if (now >= request.deadline) {
    return outcome.status =
               Status(rpc::STATUS_TIMEOUT, "the deadline passed before the call began");
  }
  for (size_t retries = 0, backend = PickBackend();; ++retries) {
    ClientCall call(request, now);
    backends_[backend]->Call(call);
    now = call.status.ok() ? TaskStartTime() : ReadSteadyClock();
    if (!call.never_ran || std::cmp_greater_equal(retries, settings.max_retries) ||
        now >= request.deadline) {
      *response = std::move(call.response);
      outcome.attachment = std::move(call.attachment);
      outcome.received = std::max(now, outcome.sent);
      return outcome.status = std::move(call.status);
    }
    backend = (backend + 1) % backends_.size();
  }
}

size_t Channel::PickBackend() {
  if (backends_.size() == 1) return 0;
  const size_t group = CurrentGroup().index();
  const size_t turn = turns_[group % turns_.size()].next.fetch_add(1, std::memory_order_relaxed);
  return (group + turn) % backends_.size();
}

}  // namespace flare::internal
