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
  // Reads "host:port", or what EndpointFromString does. The port may be left out if there is a
  // `default_port`.
  static Expected<Host> Parse(std::string_view text, uint16_t default_port = 0);
  // The same, separated by commas.
  static Expected<std::vector<Host>> ParseList(std::string_view text, uint16_t default_port = 0);

  std::string name;  // Empty for an address.
  uint16_t port = 0;
  std::vector<NameResolver::Server> servers;
  SteadyTime expiry;
  std::string text = {};  // As it was written.
  DnsRecords records = {};
};

// Resolves a list of hosts, each name again when its records have expired. A name whose lookup
// fails keeps the addresses that it had, and one that no longer exists loses them.
//
// A server that has an address in both families must not count as two, and the DNS does not say
// which addresses belong together. So a name's IPv4 addresses are its servers, and its IPv6 ones
// are dealt out among them as fallbacks. Without the former, the latter are the servers.
class HostList final : public NameResolver {
 public:
  HostList(std::vector<Host> hosts, std::string_view dns_servers)
      : hosts_(std::move(hosts)), dns_(dns_servers) {}

  // Names that it had keep their addresses.
  void Replace(std::vector<Host> hosts);

  // Never fails.
  Expected<Answer> Resolve() override;
  void Cancel() override { dns_.Cancel(); }

 private:
  void Refresh(Host& host);

  std::vector<Host> hosts_;
  Dns dns_;
  std::string last_problem_;
};

}  // namespace flare::internal
