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

// The server that was picked for one attempt. Call it, once; or use its backend, and Report.
class Ticket {
 public:
  Ticket() = default;
  explicit Ticket(Backend* backend) : backend_(backend) {}
  Ticket(Rotation* rotation, RefPtr<Rotation::Seat> seat)
      : backend_(seat->backend.get()), rotation_(rotation), seat_(std::move(seat)) {}

  explicit operator bool() const { return backend_ != nullptr; }
  Backend& backend() const { return *backend_; }

  // Makes the attempt, and tells the balancing how it went.
  void Call(Attempt& attempt) {
    backend_->Call(attempt);
    if (rotation_) Report(attempt, /*timed=*/true);
  }

  // A stream is not `timed`, as its length says nothing of its server's speed.
  void Report(const Attempt& attempt, bool timed);
  // A stream has had its first message, and may go on for long before it is reported.
  void NoteAnswer(const Attempt& attempt) {
    if (rotation_) rotation_->Readmit(*seat_, attempt.started);
  }

 private:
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
