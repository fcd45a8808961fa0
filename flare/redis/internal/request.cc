#include "flare/redis/internal/request.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "flare/redis/internal/errors.h"
#include "flare/redis/internal/reply_parser.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/status_code.h"

namespace flare::internal::resp {
namespace {

using redis::Command;
using redis::Reply;

// Redis closes a connection whose request is over its limits, which cannot be set below this.
constexpr size_t kMaxSharingBytes = size_t{1} << 20;

bool IsError(const Reply& reply) { return reply.type == Reply::Type::kError; }

Status WithConsequence(const Reply& error, std::string_view consequence) {
  const Status status = StatusOfError(error.text);
  return Status(status.code(), fmt::format("{}; {}", status.message(), consequence));
}

}  // namespace

constinit const RequestKind kRedisRequests = {
    .name = "Redis commands",
    .example = "redis",
    .describe = [](const ClientRequest& request, OpenSpan& span) {
      static_cast<const Request&>(request).Describe(span);
    }};

Expected<CommandFacts> PlanFor(Shape shape, std::span<const Command> commands) {
  CommandFacts plan{.label = shape == Shape::kPipeline ? "redis.pipeline" : "redis.transaction",
                    .only_reads = true};
  for (const Command& command : commands) {
    const Expected<CommandFacts> facts = FactsOf(command);
    if (!facts) return facts.error();
    if (facts->follows_writes && (shape != Shape::kPipeline || plan.only_reads)) {
      return Status(rpc::STATUS_NOT_SUPPORTED,
                    fmt::format("{} is about the writes of its own connection, so it must follow "
                                "them in a pipeline",
                                facts->label));
    }
    if (shape == Shape::kCommand) plan.label = facts->label;
    plan.only_reads &= facts->only_reads;
    plan.blocks |= facts->blocks && shape != Shape::kTransaction;  // There, nothing waits.
  }
  return plan;
}

Request::Request(Shape shape, std::span<const Command> commands, const CommandFacts& plan,
                 std::span<const Command> greeting)
    : ClientRequest(kRedisRequests, plan.label),
      shape_(shape),
      commands_(commands),
      greeting_(greeting) {
  if (shape != Shape::kCommand) {
    if (shape == Shape::kTransaction) batch_ += "*1\r\n$5\r\nMULTI\r\n";
    for (const Command& command : commands) batch_ += command.bytes();
    if (shape == Shape::kTransaction) batch_ += "*1\r\n$4\r\nEXEC\r\n";
  }
  idempotent = plan.only_reads;
  alone = plan.blocks || bytes().size() > kMaxSharingBytes;
}

void Request::Describe(OpenSpan& span) const {
  const std::string_view operation = shape_ == Shape::kPipeline ? "PIPELINE"
                                     : shape_ == Shape::kTransaction
                                         ? "MULTI"
                                         : name.substr(name.find('.') + 1);
  span.SetName(operation);
  span.SetAttribute("db.system.name", "redis");
  span.SetAttribute("db.operation.name", operation);
  if (commands_.size() > 1) span.SetAttribute("db.operation.batch.size", commands_.size());
}

Status Request::Read(const NoncontiguousBuffer& group, std::span<Reply> replies) const {
  Status parsed = shape_ == Shape::kTransaction ? ReadTransaction(group, replies)
                                                : ParseReplies(group, replies);
  if (!parsed.ok()) return parsed;
  for (size_t i = 0; i != replies.size(); ++i) {
    if (!IsError(replies[i]) || commands_[i].allows_error()) continue;
    if (shape_ == Shape::kCommand) return StatusOfError(replies[i].text);
    return Blame(i, replies[i], "that did not stop or undo the others");
  }
  return {};
}

// Redis answers MULTI, then says of each command that it is queued, and gives EXEC their replies.
Status Request::ReadTransaction(const NoncontiguousBuffer& group, std::span<Reply> replies) const {
  std::vector<Reply> all(reply_count());
  if (Status fault = ParseReplies(group, all); !fault.ok()) return fault;
  if (IsError(all.front())) {
    return WithConsequence(all.front(), "that was to MULTI, so the commands may have run singly");
  }
  for (size_t i = 0; i != replies.size(); ++i) {
    if (IsError(all[i + 1])) return Blame(i, all[i + 1], "none has run");
  }
  Reply& exec = all.back();
  if (IsError(exec)) return WithConsequence(exec, "no command has run");
  if (exec.elements.size() != replies.size()) {
    return Status(rpc::STATUS_PARSE_RESPONSE, "EXEC did not give a reply for each command");
  }
  std::ranges::move(exec.elements, replies.begin());
  return {};
}

Status Request::Blame(size_t index, const Reply& error, std::string_view consequence) const {
  const Status status = WithConsequence(error, consequence);
  return Status(status.code(), fmt::format("command {} of {} ({}): {}", index + 1, commands_.size(),
                                           FactsOf(commands_[index])->label, status.message()));
}

}  // namespace flare::internal::resp
