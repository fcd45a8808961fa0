#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/internal/metric_report.h"
#include "flare/rpc/internal/client/ticket.h"
#include "flare/rpc/naming/internal/name_watcher.h"
#include "flare/rpc/rpc_channel.h"

namespace flare::internal {

// A channel's servers: it follows what the naming says, and picks among them. Thread-safe.
class BackendSet {
 public:
  // What the status page shows of a channel.
  struct Figures {
    struct Server {
      Rotation::Figures calls;  // Only its address, unless the channel is balanced.
      size_t connections = 0;
    };

    std::string uri;      // Without its password.
    std::string problem;  // With the naming's latest answer.
    bool balanced = false;
    std::vector<Server> servers;
  };

  // Of the process's open channels, in the order of their URIs.
  static std::vector<Figures> ReadAll(size_t at_most);

  // Waits for the naming's first answer. `target` is the part of `uri` after "://".
  static Expected<std::unique_ptr<BackendSet>> Open(const Protocol& protocol, std::string_view uri,
                                                    std::string_view target,
                                                    const RpcChannel::Options& options,
                                                    std::shared_ptr<TlsContext> tls);

  BackendSet(const Protocol& protocol, const RpcChannel::Options& options);
  ~BackendSet();

  const ConnectionOptions& connection_options() const { return connection_options_; }

  // Empty if there is no server, or none that the route allows.
  Ticket Pick(Route& route, Rotation::Repeat repeat, SteadyTime now) {
    if (!only_) return Balance(route, repeat, now);
    if (!route.fresh() && repeat == Rotation::Repeat::kNo) return {};
    route.Add(0);
    return Ticket(only_, now);
  }

  // The status of a call for which there is no server.
  Status NoPeer() const;

 private:
  Ticket Balance(Route& route, Rotation::Repeat repeat, SteadyTime now);
  void Update(const std::vector<NameResolver::Server>& servers);
  std::map<std::string, Rotation::Figures> SumRotations() const;
  Figures Read() const;
  void Collect(MetricReport& report) const;

  Target* only_ = nullptr;  // If there is one server, and will never be another.
  std::string uri_;         // Without its password.
  const Protocol& protocol_;
  const int max_connections_;
  const ConnectionOptions connection_options_;
  std::shared_ptr<TlsContext> tls_;                      // Null for plaintext.
  std::vector<std::unique_ptr<Rotation>> rotations_;     // One for each group.
  std::map<uint64_t, std::shared_ptr<Target>> targets_;  // By address hash. The watcher's.
  std::optional<MetricSource> metrics_;
  std::unique_ptr<NameWatcher> watcher_;  // Last, as it uses the rest.
};

}  // namespace flare::internal
