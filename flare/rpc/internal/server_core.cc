#include "flare/rpc/internal/server_core.h"

#include <algorithm>

#include "flare/base/logging.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/scheduler.h"
#include "flare/io/internal/socket.h"
#include "flare/rpc/internal/server_connection.h"

namespace flare::internal {

void ServerCore::NoteSetUp(Status status) {
  if (set_up_.ok()) set_up_ = std::move(status);
}

void ServerCore::AddProtocol(std::string_view name) {
  const auto protocol = FindProtocol(name);
  protocol ? protocols_.push_back(*protocol) : NoteSetUp(protocol.error());
}

bool ServerCore::Speaks(std::string_view protocol) const {
  return std::any_of(protocols_.begin(), protocols_.end(),
                     [&](const Protocol* spoken) { return spoken->name == protocol; });
}

Endpoint ServerCore::Bind(const Endpoint& address) {
  auto fd = BindSocket(address);
  if (!fd) {
    NoteSetUp(fd.error());
    return {};
  }
  return listeners_.emplace_back(std::make_unique<Listener>(std::move(*fd)))->address();
}

Status ServerCore::Start() {
  if (!set_up_.ok()) return set_up_;
  if (stopped_ || !connections_in_group_.empty()) {
    return Status(rpc::STATUS_FAILED, "a server starts only once");
  }
  if (listeners_.empty()) return Status(rpc::STATUS_FAILED, "ListenOn was not called");
  if (protocols_.empty()) {
    for (const Protocol& protocol : AllProtocols()) protocols_.push_back(&protocol);
  }
  if (!http_routes_.empty() && !Speaks("http")) AddProtocol("http");
  connections_in_group_.resize(Scheduler::Get().group_count());
  for (const auto& listener : listeners_) {
    Status status =
        listener->Start([this](UniqueFd fd, const Endpoint& peer) { Accept(std::move(fd), peer); });
    if (!status.ok()) return status;
    FLARE_LOG_INFO("{} listens on {}",
                   options_.service_name.empty() ? "The server" : options_.service_name,
                   listener->address());
  }
  return {};
}

void ServerCore::Accept(UniqueFd fd, const Endpoint& peer) {
  if (!options_.conn_filter) return Adopt(std::move(fd), peer);
  ++holds_;
  Fiber([self = shared_from_this(), fd = std::move(fd), peer]() mutable {
    if (self->options_.conn_filter(peer)) self->Adopt(std::move(fd), peer);
    self->Release();
  }).detach();
}

// Gives the connection to the group that has the fewest.
void ServerCore::Adopt(UniqueFd fd, const Endpoint& peer) {
  ++holds_;
  const auto connection = MakeRef<ServerConnection>(shared_from_this(), std::move(fd), peer);
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  const auto fewest = std::min_element(connections_in_group_.begin(), connections_in_group_.end());
  const size_t group = fewest - connections_in_group_.begin();
  ++*fewest;
  connections_.emplace(connection.get(), group);
  connection->Start(Scheduler::Get().group(group));
}

void ServerCore::Forget(ServerConnection* connection) {
  const std::lock_guard lock(mutex_);
  --connections_in_group_[connections_.extract(connection).mapped()];
}

void ServerCore::Stop() {
  std::vector<std::unique_ptr<Listener>> listeners;
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(stopped_, true)) return;
    listeners = std::move(listeners_);
    for (const auto& [connection, group] : connections_) connection->Drain();
  }
  listeners.clear();
  Release();
}

void ServerCore::Release() {
  if (--holds_ == 0) finished_.count_down();
}

}  // namespace flare::internal
