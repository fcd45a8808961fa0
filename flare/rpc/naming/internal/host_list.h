#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "flare/rpc/naming/internal/dns.h"
#include "flare/rpc/naming/name_resolver.h"

namespace flare::internal {

// An address, or a name that stands for all of its addresses.
struct Host {
  // Reads "host:port", or what EndpointFromString does.
  static Expected<Host> Parse(std::string_view text);
  // The same, separated by commas.
  static Expected<std::vector<Host>> ParseList(std::string_view text);

  std::string name;  // Empty for an address.
  uint16_t port = 0;
  std::vector<NameResolver::Server> servers;
  SteadyTime expiry;
};

// Resolves a list of hosts, each name again when its records have expired. A name that stops
// resolving keeps the addresses that it had, and does not hold back the others.
class HostList final : public NameResolver {
 public:
  HostList(std::vector<Host> hosts, std::string_view dns_servers)
      : hosts_(std::move(hosts)), dns_(dns_servers) {}

  // Names that it had keep their addresses.
  void Replace(std::vector<Host> hosts);

  Expected<Answer> Resolve() override;
  void Cancel() override { dns_.Cancel(); }

 private:
  Status Refresh(Host& host);

  std::vector<Host> hosts_;
  Dns dns_;
  Status last_failure_;
};

}  // namespace flare::internal
