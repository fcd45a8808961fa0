// Which connection an attempt goes to.
//
// Where calls share connections, they take the regular ones in turn. An attempt that would queue
// there goes to the first other one that has room, and a spare is opened if none has. So the last
// spares are used least, and expire when the need has passed. Only when there can be no more does
// it queue, and if even the shortest queue is long, its caller waits in line.
//
// Elsewhere an attempt borrows a connection for itself. Where sharing needs proof, that is also how
// a shared connection begins: it is borrowed, and takes the vacant place when it comes back proven.
// A burst must not take a connection for each call meanwhile, so only a few are on trial at once.
// The next caller sends a probe, as those calls may be slow, and the rest wait for the verdict.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/internal/client/waiting_line.h"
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
    size_t places = 0;        // If not 0, it is on trial for a vacancy among so many shared ones.
    bool probes = false;      // It is for a probe, and not for the attempt.
  };

  // `max_connections` is 0 for one in each group. It counts the regular ones: neither spares, nor
  // those that are lent.
  Backend(const Protocol& protocol, ServerAddress address, int max_connections,
          const ConnectionOptions& options = {});
  ~Backend();

  // Makes an attempt that has one reply, connecting first if need be.
  void Call(Attempt& attempt);

  // Has a connection admit `stream`, and never waits. If the lease has no connection, `attempt`
  // says why. Otherwise it must be returned once the stream has ended.
  Lease Connect(Attempt& attempt, AttemptStream& stream);
  void Return(Lease lease, const Attempt& attempt, bool reusable);

  // Those that are shared or idle, and not closing.
  size_t CountConnections();

  const Protocol& protocol() const { return protocol_; }
  const ConnectionOptions& options() const { return options_; }
  const Endpoint& address() const { return address_.endpoint; }

 private:
  struct alignas(kCacheLineBytes) Shard {
    SpinLock lock;
    size_t turn = 0;
    size_t regular = 0;
    size_t trials = 0;
    bool sharing_declined = false;      // By the latest trial that was answered.
    std::vector<ConnectionPtr> shared;  // The regular ones, null until used, and then the spares.
    std::vector<ConnectionPtr> idle;    // Those that are lent to one attempt at a time.
    WaitingLine line;
  };
  using Place = std::optional<WaitingLine::Place>;

  static ConnectionPtr* FindVacancy(Shard& shard, size_t places);
  Lease Connect(Attempt& attempt, AttemptStream* stream, Place& place);
  std::optional<Lease> ShareAnother(Shard& shard, Attempt& attempt, AttemptStream* stream,
                                    bool in_line);
  std::optional<Lease> Fill(Shard& shard, ConnectionPtr& vacancy, size_t places, Attempt& attempt,
                            AttemptStream* stream);
  void Probe(Lease lease, const Attempt& waiting);
  bool AwaitRoom(Shard& shard, Place& place, Attempt& attempt) const;
  Lease Borrow(Lease lease, Attempt& attempt, AttemptStream* stream);
  bool Keep(Lease& lease, const Attempt& attempt, bool reusable) const;

  const Protocol& protocol_;
  const ServerAddress address_;
  ConnectionOptions options_;
  std::vector<Shard> shards_;
  const size_t max_idle_;  // In one shard.
};

}  // namespace flare::internal
