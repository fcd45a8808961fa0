#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/endpoint.h"
#include "flare/base/expected.h"
#include "flare/rpc/naming/etcd_options.h"

namespace flare {

// Lists a server in etcd for as long as this object lives, where channels with the "etcd" naming
// find it. The entry is held by a lease, so it also goes if the process dies, and it is put back if
// etcd loses it with its lease. Make it after Server::Start, and destroy it before Server::Stop.
class EtcdRegistration {
 public:
  struct Options {
    // For how long a server that has died stays listed. etcd may raise it to its own minimum.
    std::chrono::seconds ttl{10};

    // As in RpcChannel::Options.
    std::string dns_servers = {};
    std::optional<EtcdOptions> etcd = {};
  };

  // `target` is etcd's addresses and the service's name, as in a channel's URI:
  // "10.0.0.1:2379,10.0.0.2:2379/services/echo". `address` is where clients reach the server.
  //
  // It fails only for bad arguments. It waits for a first try at registering; if etcd is down, it
  // logs that and keeps trying. The runtime must be running.
  static Expected<std::unique_ptr<EtcdRegistration>> Start(std::string_view target,
                                                           const Endpoint& address);
  static Expected<std::unique_ptr<EtcdRegistration>> Start(std::string_view target,
                                                           const Endpoint& address,
                                                           const Options& options);

  // Removes the entry, and waits for that: a few seconds for each member that does not answer.
  ~EtcdRegistration();

  // The outcome of the latest try at registering or renewing. Thread-safe.
  Status GetStatus() const;

 private:
  class Lease;
  explicit EtcdRegistration(std::unique_ptr<Lease> lease);

  std::unique_ptr<Lease> lease_;
};

}  // namespace flare
