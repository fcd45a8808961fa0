#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/internal/client/stream_pool.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal {

// One server, and a channel's connections to it. Each scheduling group uses its own, unless there
// are to be fewer connections than groups. Thread-safe.
class Backend {
 public:
  // `max_connections` is 0 for one in each group. It does not bind a protocol that is not
  // multiplexed, which needs one for each call in flight.
  Backend(const Protocol& protocol, ServerAddress address, int max_connections);
  ~Backend();

  // Makes one attempt, connecting first if need be.
  void Call(ClientCall& call);

  const Endpoint& address() const { return address_.endpoint; }

 private:
  using ConnectionPtr = RefPtr<ClientConnection>;

  struct alignas(kCacheLineBytes) Shard {
    SpinLock lock;
    size_t turn = 0;
    // Multiplexed: a fixed number, used in turn, and null until then. Otherwise: the idle ones.
    std::vector<ConnectionPtr> connections;
  };

  Expected<ConnectionPtr, Status> Connect(Shard& shard, bool for_stream);
  Expected<ConnectionPtr, Status> Share(Shard& shard);
  Expected<ConnectionPtr, Status> Borrow(Shard& shard);
  void Return(Shard& shard, ConnectionPtr connection);

  const Protocol& protocol_;
  const ServerAddress address_;
  std::vector<Shard> shards_;
  // Null if streams share connections. Streams may outlive this object.
  const std::shared_ptr<StreamPool> stream_pool_ =
      protocol_.streams_share_connections ? nullptr : std::make_shared<StreamPool>();
};

}  // namespace flare::internal
