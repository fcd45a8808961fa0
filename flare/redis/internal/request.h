// One call to Redis: the bytes that go out in one piece, and what the replies to them mean.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/expected.h"
#include "flare/redis/command.h"
#include "flare/redis/internal/command_table.h"
#include "flare/redis/reply.h"
#include "flare/rpc/internal/client/attempt.h"

namespace flare::internal::resp {

extern const RequestKind kRedisRequests;

enum class Shape : uint8_t { kCommand, kPipeline, kTransaction };

// The facts of `commands` as a whole. Fails if any of them is not to be sent.
Expected<CommandFacts> PlanFor(Shape shape, std::span<const redis::Command> commands);

// The spans that it is given must outlive it.
class Request final : public ClientRequest {
 public:
  Request(Shape shape, std::span<const redis::Command> commands, const CommandFacts& plan,
          std::span<const redis::Command> greeting);

  std::string_view bytes() const {
    return shape_ == Shape::kCommand ? commands_[0].bytes() : batch_;
  }
  size_t reply_count() const { return commands_.size() + (shape_ == Shape::kTransaction ? 2 : 0); }
  // What a new connection must begin with. It is the same for all requests of a channel.
  std::span<const redis::Command> greeting() const { return greeting_; }

  // Parses what Redis has answered into a reply for each command, and fails with its first error.
  Status Read(const NoncontiguousBuffer& group, std::span<redis::Reply> replies) const;

  // As OpenTelemetry's conventions say, but without the text of a command.
  void Describe(OpenSpan& span) const;

  mutable bool handed_over = false;  // To a connection. If not, it has certainly not run.

 private:
  Status ReadTransaction(const NoncontiguousBuffer& group, std::span<redis::Reply> replies) const;
  Status Blame(size_t index, const redis::Reply& error, std::string_view consequence) const;

  const Shape shape_;
  const std::span<const redis::Command> commands_;
  const std::span<const redis::Command> greeting_;
  std::string batch_;
};

}  // namespace flare::internal::resp
