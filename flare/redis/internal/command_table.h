// What the client must know of Redis's commands to share a connection among them.
#pragma once

#include <cstdint>
#include <string_view>

#include "flare/base/expected.h"
#include "flare/redis/command.h"

namespace flare::internal::resp {

struct CommandFacts {
  // Like "redis.GET", and "redis.other" for any that the table lacks. It lasts for ever.
  std::string_view label;
  bool only_reads = false;
  bool blocks = false;          // Redis may leave its connection unserved for long.
  bool follows_writes = false;  // It is about what its own connection has written.
};

// Fails for a command that would change its connection, or not get exactly one reply. One that the
// table lacks is taken to write, and not to block.
Expected<CommandFacts> FactsOf(const redis::Command& command);

}  // namespace flare::internal::resp
