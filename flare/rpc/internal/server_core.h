#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "flare/fiber/latch.h"
#include "flare/io/internal/listener.h"
#include "flare/rpc/internal/http_routes.h"
#include "flare/rpc/internal/method_table.h"
#include "flare/rpc/protocol/internal/protocol.h"
#include "flare/rpc/server.h"

namespace flare::internal {

class ServerConnection;

// What a Server is made of, and what its connections share. Calls only read it.
class ServerCore : public std::enable_shared_from_this<ServerCore> {
 public:
  explicit ServerCore(Server::Options options) : options_(std::move(options)) {}

  // Setting up. The first failure is kept for Start.
  void NoteSetUp(Status status);
  void AddProtocol(std::string_view name);
  void Own(std::shared_ptr<void> object) { owned_.push_back(std::move(object)); }
  Endpoint Bind(const Endpoint& address);

  Status Start();
  void Stop();
  void Join() { finished_.wait(); }
  // After Join. The last connection may hold this object a moment longer, on a worker's own stack,
  // which is no place for the destructors of the user's objects.
  void ReleaseOwned() { owned_.clear(); }

  const Server::Options& options() const { return options_; }
  MethodTable& methods() { return methods_; }
  HttpRoutes& http_routes() { return http_routes_; }
  std::span<const Protocol* const> protocols() const { return protocols_; }
  bool Speaks(std::string_view protocol) const;

  // For connections: the first when it closes, the second when its last call has ended too.
  void Forget(ServerConnection* connection);
  void OnConnectionDestroyed() { Release(); }

 private:
  void Accept(UniqueFd fd, const Endpoint& peer);
  void Adopt(UniqueFd fd, const Endpoint& peer);
  void Release();

  const Server::Options options_;
  Status set_up_;
  std::vector<std::shared_ptr<void>> owned_;
  MethodTable methods_;
  HttpRoutes http_routes_;
  std::vector<const Protocol*> protocols_;

  std::mutex mutex_;
  bool stopped_ = false;
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::unordered_map<ServerConnection*, size_t> connections_;  // The open ones, and their groups.
  std::vector<size_t> connections_in_group_;

  // One for each connection that exists, and one until Stop.
  std::atomic<size_t> holds_{1};
  fiber::Latch finished_{1};
};

}  // namespace flare::internal
