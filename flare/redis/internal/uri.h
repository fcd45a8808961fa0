#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "flare/base/expected.h"
#include "flare/redis/command.h"
#include "flare/rpc/rpc_channel.h"

namespace flare::internal::resp {

struct RedisUri {
  std::string servers;                   // For the channel. It has no password.
  std::vector<redis::Command> greeting;  // AUTH and SELECT if they are needed, and then PING.
};

// Reads "redis[s]://[[user:]password@]servers[/database][?name=value&...]", and puts what the query
// says into `options`. A failure quotes nothing of `text`.
Expected<RedisUri> ParseRedisUri(std::string_view text, RpcChannel::Options* options);

}  // namespace flare::internal::resp
