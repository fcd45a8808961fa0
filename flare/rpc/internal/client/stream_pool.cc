#include "flare/rpc/internal/client/stream_pool.h"

#include "flare/rpc/internal/client/client_connection.h"

namespace flare::internal {
namespace {

// Enough for steady traffic, without keeping every descriptor of a burst.
constexpr size_t kMaxIdleConnections = 64;

}  // namespace

StreamPool::StreamPool() = default;

StreamPool::~StreamPool() {
  for (const auto& connection : idle_) connection->Retire();
}

RefPtr<ClientConnection> StreamPool::Take() {
  const SpinGuard guard(lock_);
  while (!idle_.empty()) {
    RefPtr<ClientConnection> connection = std::move(idle_.back());
    idle_.pop_back();
    if (connection->usable()) return connection;
  }
  return nullptr;
}

void StreamPool::Give(RefPtr<ClientConnection> connection) {
  if (connection->usable()) {
    const SpinGuard guard(lock_);
    if (idle_.size() < kMaxIdleConnections) return idle_.push_back(std::move(connection));
  }
  connection->Retire();
}

}  // namespace flare::internal
