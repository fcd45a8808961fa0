#include "flare/rpc/internal/client/backend.h"

#include <algorithm>

#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/rpc/internal/client/client_stream.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxIdleConnections = 1024;  // In one shard.

size_t CountShards(int max_connections) {
  const size_t groups = Scheduler::Get().group_count();
  return max_connections > 0 ? std::min<size_t>(groups, max_connections) : groups;
}

}  // namespace

Backend::Backend(const Protocol& protocol, ServerAddress address, int max_connections)
    : protocol_(protocol), address_(std::move(address)), shards_(CountShards(max_connections)) {
  if (!protocol.multiplexed) return;
  const size_t total = std::max<size_t>(max_connections, shards_.size());
  for (size_t i = 0; i < total; ++i) shards_[i % shards_.size()].connections.emplace_back();
}

Backend::~Backend() {
  for (const Shard& shard : shards_) {
    for (const ConnectionPtr& connection : shard.connections) {
      if (connection) connection->Retire();
    }
  }
}

void Backend::Call(ClientCall& call) {
  Shard& shard = shards_[static_cast<uint32_t>(CurrentGroup().index()) % shards_.size()];
  ClientStream* const stream = call.request.stream;
  auto connection = Connect(shard, stream != nullptr);
  if (!connection) {
    call.status = connection.error();
    call.never_ran = true;
    return;
  }
  call.host = address_.host;
  if (stream) return stream->Attach(call, std::move(*connection), stream_pool_);
  (*connection)->Call(call);
  if (!protocol_.multiplexed) Return(shard, std::move(*connection));
}

Expected<Backend::ConnectionPtr, Status> Backend::Connect(Shard& shard, bool for_stream) {
  if (!for_stream || !stream_pool_) return protocol_.multiplexed ? Share(shard) : Borrow(shard);
  if (ConnectionPtr idle = stream_pool_->Take()) return idle;
  return ClientConnection::Open(protocol_, address_);
}

Expected<Backend::ConnectionPtr, Status> Backend::Share(Shard& shard) {
  const SpinGuard guard(shard.lock);
  if (++shard.turn == shard.connections.size()) shard.turn = 0;
  ConnectionPtr& connection = shard.connections[shard.turn];
  if (!connection || !connection->usable()) {
    // Under the lock, as those who wait for it need this same connection. It does not block.
    auto opened = ClientConnection::Open(protocol_, address_);
    if (!opened) return opened;
    connection = std::move(*opened);
  }
  return connection;
}

Expected<Backend::ConnectionPtr, Status> Backend::Borrow(Shard& shard) {
  {
    const SpinGuard guard(shard.lock);
    while (!shard.connections.empty()) {
      ConnectionPtr connection = std::move(shard.connections.back());
      shard.connections.pop_back();
      if (connection->usable()) return connection;
    }
  }
  return ClientConnection::Open(protocol_, address_);
}

void Backend::Return(Shard& shard, ConnectionPtr connection) {
  if (connection->usable()) {
    const SpinGuard guard(shard.lock);
    if (shard.connections.size() < kMaxIdleConnections) {
      return shard.connections.push_back(std::move(connection));
    }
  }
  connection->Retire();
}

}  // namespace flare::internal
