#include "flare/redis/client.h"

#include <fmt/core.h>

#include <optional>
#include <span>

#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/redis/internal/codec.h"
#include "flare/redis/internal/request.h"
#include "flare/redis/internal/uri.h"
#include "flare/rpc/internal/client/call.h"
#include "flare/rpc/status_code.h"

namespace flare::redis {
namespace {

using internal::Channel;
using internal::resp::Request;
using internal::resp::Shape;

constexpr std::string_view kUnknownOutcome = "; whether it has run is unknown";

class ReplyReader final : public Channel::Call::Reader {
 public:
  ReplyReader(const Request& request, std::span<Reply> replies)
      : request_(request), replies_(replies) {}

  Status Read(NoncontiguousBuffer& body) override { return request_.Read(body, replies_); }

 private:
  const Request& request_;
  const std::span<Reply> replies_;
};

Status Explain(const Request& request, const RpcClientController& failed) {
  const int code = failed.ErrorCode();
  const bool unanswered =
      code == rpc::STATUS_IO_ERROR || code == rpc::STATUS_TIMEOUT || code == rpc::STATUS_CANCELLED;
  const bool unknown = unanswered && request.handed_over && !request.idempotent;
  return Status(code, fmt::format("{}: {}{}", request.name, failed.ErrorText(),
                                  unknown ? kUnknownOutcome : ""));
}

}  // namespace

bool IsOutcomeUnknown(const Status& status) { return status.message().ends_with(kUnknownOutcome); }

class Client::Core {
 public:
  Core(std::string_view uri, RpcChannel::Options& options) {
    auto parsed = internal::resp::ParseRedisUri(uri, &options);
    if (!parsed) {
      status_ = Status(rpc::STATUS_INVALID_CHANNEL,
                       "cannot use the Redis URI: " + parsed.error().message());
      return;
    }
    internal::resp::RegisterRedisProtocol();
    greeting_ = std::move(parsed->greeting);
    status_ = channel_.emplace(parsed->servers, options).open_status();
  }

  const Status& status() const { return status_; }

  // `replies` has a place for each command.
  Status Call(Shape shape, std::span<const Command> commands, std::span<Reply> replies,
              RpcClientController* controller) {
    if (!controller) {
      RpcClientController defaults;
      return Call(shape, commands, replies, &defaults);
    }
    if (!status_.ok()) return status_;
    const internal::RuntimeHold hold;
    if (hold.refusal()) return Channel::Refuse(hold.refusal(), *controller);
    const auto plan = internal::resp::PlanFor(shape, commands);
    if (!plan) return plan.error();
    Request request(shape, commands, *plan, greeting_);
    ReplyReader reader(request, replies);
    if (Channel::Call(*channel_, request, *controller).Run(reader)) return {};
    return Explain(request, *controller);
  }

  Expected<std::vector<Reply>> CallAll(Shape shape, std::span<const Command> commands,
                                       RpcClientController* controller) {
    std::vector<Reply> replies(commands.size());
    if (commands.empty()) return replies;
    if (Status fault = Call(shape, commands, replies, controller); !fault.ok()) return fault;
    return replies;
  }

 private:
  Status status_;
  std::vector<Command> greeting_;
  std::optional<Channel> channel_;
};

Client::Client(std::string_view uri, RpcChannel::Options options)
    : core_(std::make_shared<Core>(uri, options)) {
  if (!GetOpenStatus().ok()) FLARE_LOG_WARNING("{}", GetOpenStatus().message());
}

const Status& Client::GetOpenStatus() const { return core_->status(); }

Expected<Reply> Client::Run(const Command& command, RpcClientController* controller) const {
  Reply reply;
  Status fault = core_->Call(Shape::kCommand, {&command, 1}, {&reply, 1}, controller);
  if (!fault.ok()) return fault;
  return reply;
}

Expected<std::vector<Reply>> Client::Pipeline(const std::vector<Command>& commands,
                                              RpcClientController* controller) const {
  return core_->CallAll(Shape::kPipeline, commands, controller);
}

Expected<std::vector<Reply>> Client::Transaction(const std::vector<Command>& commands,
                                                 RpcClientController* controller) const {
  return core_->CallAll(Shape::kTransaction, commands, controller);
}

}  // namespace flare::redis
