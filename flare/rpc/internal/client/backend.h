#pragma once

#include <cstddef>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal {

// One server, and a channel's connections to it. Each scheduling group uses its own, unless there
// are to be fewer connections than groups. Thread-safe.
class Backend {
  using ConnectionPtr = RefPtr<ClientConnection>;
  struct Shard;

 public:
  // The connection of one attempt.
  struct Lease {
    ConnectionPtr connection;
    Shard* lender = nullptr;  // Null if other attempts share it.
  };

  // `max_connections` is 0 for one in each group. It counts only those that are shared.
  Backend(const Protocol& protocol, ServerAddress address, int max_connections,
          const ConnectionOptions& options = {});
  ~Backend();

  // Makes an attempt that has one reply, connecting first if need be.
  void Call(Attempt& attempt);

  // If the lease has no connection, `attempt` says why. Otherwise it must be returned.
  Lease Connect(Attempt& attempt, bool shared);
  void Return(Lease lease, bool reusable);

  const Protocol& protocol() const { return protocol_; }
  const ConnectionOptions& options() const { return options_; }
  const Endpoint& address() const { return address_.endpoint; }

 private:
  struct alignas(kCacheLineBytes) Shard {
    SpinLock lock;
    size_t turn = 0;
    std::vector<ConnectionPtr> shared;  // A fixed number, used in turn, and null until then.
    std::vector<ConnectionPtr> idle;    // Those that are lent to one attempt at a time.
  };

  ConnectionPtr Share(Shard& shard, Attempt& attempt);
  ConnectionPtr Borrow(Shard& shard, Attempt& attempt);

  const Protocol& protocol_;
  const ServerAddress address_;
  const ConnectionOptions options_;
  std::vector<Shard> shards_;
  const size_t max_idle_;  // In one shard.
};

}  // namespace flare::internal
