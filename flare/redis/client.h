// A client of Redis. Link flare::redis. docs/reference/redis.md is its manual.
#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/redis/command.h"
#include "flare/redis/reply.h"
#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/rpc_client_controller.h"

namespace flare::redis {

// Any number of fibers and threads may use one at once, and their commands share connections, as do
// those of its copies. It must outlive its calls. Each call waits for its reply, and has the
// timeout and the cancellation of an RPC: those of its controller, and of the call that its fiber
// serves.
//
// A command that may write is never sent twice. No Status quotes a key, a value or a password.
class Client {
 public:
  // `uri` is like "redis://user:password@host:6379/0", or "rediss://..." for TLS, and wins over
  // `options`. The runtime must be running. Connections are made when they are needed. If the URI
  // is of no use, it logs why, and calls fail with that reason.
  explicit Client(std::string_view uri) : Client(uri, {}) {}
  Client(std::string_view uri, RpcChannel::Options options);

  // Why it is not open; ok if it is.
  const Status& GetOpenStatus() const;

  // As in Run({"DEL", key}), or Run<int64_t>({"INCR", key}); Reply::As lists the types. An error
  // from Redis is a failure. A command that would change a connection for all who share it, such as
  // SELECT, WATCH or SUBSCRIBE, fails with STATUS_NOT_SUPPORTED.
  Expected<Reply> Run(const Command& command, RpcClientController* controller = nullptr) const;
  template <class T>
  Expected<T> Run(const Command& command, RpcClientController* controller = nullptr) const {
    Expected<Reply> reply = Run(command, controller);
    if (!reply) return std::move(reply).error();
    return std::move(*reply).template As<T>();
  }

  // Sends `commands` together, and returns a reply for each. They run in order, also after one has
  // failed; the call then fails with the first error.
  Expected<std::vector<Reply>> Pipeline(const std::vector<Command>& commands,
                                        RpcClientController* controller = nullptr) const;

  // The same, between MULTI and EXEC, so that no other command runs among them. If Redis declines
  // one beforehand, none runs. But it undoes nothing when one fails as it runs.
  Expected<std::vector<Reply>> Transaction(const std::vector<Command>& commands,
                                           RpcClientController* controller = nullptr) const;

 private:
  class Core;

  std::shared_ptr<Core> core_;
};

// Whether a call that may write has failed for want of a reply, so that it may have run, or may
// still. Its code is then STATUS_IO_ERROR, STATUS_TIMEOUT or STATUS_CANCELLED.
bool IsOutcomeUnknown(const Status& status);

}  // namespace flare::redis
