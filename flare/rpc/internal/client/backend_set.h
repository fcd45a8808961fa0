#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "flare/rpc/balancing/internal/rotation.h"
#include "flare/rpc/internal/client/backend.h"
#include "flare/rpc/naming/internal/name_watcher.h"
#include "flare/rpc/rpc_channel.h"

namespace flare::internal {

// The server that was picked for one attempt. Call it, once.
class Ticket {
 public:
  Ticket() = default;
  explicit Ticket(Backend* backend) : backend_(backend) {}
  Ticket(Rotation* rotation, RefPtr<Rotation::Seat> seat)
      : backend_(seat->backend.get()), rotation_(rotation), seat_(std::move(seat)) {}

  explicit operator bool() const { return backend_ != nullptr; }

  // Makes the attempt, and tells the balancing how it went.
  void Call(ClientCall& call) {
    backend_->Call(call);
    if (rotation_) Report(call);
  }

 private:
  void Report(const ClientCall& call);

  Backend* backend_ = nullptr;
  Rotation* rotation_ = nullptr;  // Null where there is no choice.
  RefPtr<Rotation::Seat> seat_;
};

// A channel's servers: it follows what the naming says, and picks among them. Thread-safe.
class BackendSet {
 public:
  // Waits for the naming's first answer. `target` is the part of `uri` after "://".
  static Expected<std::unique_ptr<BackendSet>> Open(const Protocol& protocol, std::string_view uri,
                                                    std::string_view target,
                                                    const RpcChannel::Options& options,
                                                    std::shared_ptr<TlsContext> tls);

  BackendSet(const Protocol& protocol, int max_connections)
      : protocol_(protocol), max_connections_(max_connections) {}

  // Empty if there is no server, or none that the route allows.
  Ticket Pick(Route& route, Rotation::Repeat repeat, SteadyTime now) {
    if (!only_) return Balance(route, repeat, now);
    if (!route.fresh() && repeat == Rotation::Repeat::kNo) return {};
    route.Add(0);
    return Ticket(only_);
  }

  // The status of a call for which there is no server.
  Status NoPeer() const;

 private:
  Ticket Balance(Route& route, Rotation::Repeat repeat, SteadyTime now);
  void Update(const std::vector<NameResolver::Server>& servers);

  Backend* only_ = nullptr;  // If there is one server, and will never be another.
  const Protocol& protocol_;
  const int max_connections_;
  std::shared_ptr<TlsContext> tls_;                        // Null for plaintext.
  std::vector<std::unique_ptr<Rotation>> rotations_;       // One for each group.
  std::map<uint64_t, std::shared_ptr<Backend>> backends_;  // By address hash. The watcher's.
  std::unique_ptr<NameWatcher> watcher_;                   // Last, as it uses the rest.
};

}  // namespace flare::internal
