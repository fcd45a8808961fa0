#include "flare/rpc/internal/client/backend.h"

#include <algorithm>
#include <utility>

#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"

namespace flare::internal {
namespace {

// Where every call needs a connection of its own.
constexpr size_t kMaxIdleForCalls = 1024;
// Where only streams do: enough for steady traffic, without keeping every descriptor of a burst.
constexpr size_t kMaxIdleForStreams = 64;

size_t CountShards(int max_connections) {
  const size_t groups = Scheduler::Get().group_count();
  return max_connections > 0 ? std::min<size_t>(groups, max_connections) : groups;
}

}  // namespace

Backend::Backend(const Protocol& protocol, ServerAddress address, int max_connections,
                 const ConnectionOptions& options)
    : protocol_(protocol),
      address_(std::move(address)),
      options_(options),
      shards_(CountShards(max_connections)),
      max_idle_(protocol.replies == Replies::kOneAtATime ? kMaxIdleForCalls : kMaxIdleForStreams) {
  const size_t total = std::max<size_t>(max_connections, shards_.size());
  for (size_t i = 0; i < total; ++i) shards_[i % shards_.size()].shared.emplace_back();
}

Backend::~Backend() {
  for (const Shard& shard : shards_) {
    for (const ConnectionPtr& connection : shard.idle) connection->Retire();
    for (const ConnectionPtr& connection : shard.shared) {
      if (connection) connection->Retire();
    }
  }
}

void Backend::Call(Attempt& attempt) {
  Lease lease = Connect(attempt, protocol_.replies != Replies::kOneAtATime);
  if (!lease.connection) return;
  lease.connection->Call(attempt);
  if (lease.lender) Return(std::move(lease), /*reusable=*/true);
}

Backend::Lease Backend::Connect(Attempt& attempt, bool shared) {
  Shard& shard = shards_[static_cast<uint32_t>(CurrentGroup().index()) % shards_.size()];
  attempt.host = address_.host;
  return shared ? Lease{Share(shard, attempt)} : Lease{Borrow(shard, attempt), &shard};
}

Backend::ConnectionPtr Backend::Share(Shard& shard, Attempt& attempt) {
  const SpinGuard guard(shard.lock);
  if (++shard.turn == shard.shared.size()) shard.turn = 0;
  ConnectionPtr& connection = shard.shared[shard.turn];
  // Under the lock, as those who wait for it need this same connection. It does not block.
  if (!connection || !connection->usable()) {
    connection = ClientConnection::Open(protocol_, address_, options_, attempt);
  }
  return connection;
}

Backend::ConnectionPtr Backend::Borrow(Shard& shard, Attempt& attempt) {
  {
    const SpinGuard guard(shard.lock);
    while (!shard.idle.empty()) {
      ConnectionPtr connection = std::move(shard.idle.back());
      shard.idle.pop_back();
      if (connection->usable()) return connection;
    }
  }
  return ClientConnection::Open(protocol_, address_, options_, attempt);
}

void Backend::Return(Lease lease, bool reusable) {
  Shard* const shard = lease.lender;
  if (!shard) return;
  if (reusable && lease.connection->usable()) {
    const SpinGuard guard(shard->lock);
    if (shard->idle.size() < max_idle_) return shard->idle.push_back(std::move(lease.connection));
  }
  lease.connection->Retire();
}

}  // namespace flare::internal
