#include "flare/rpc/naming/internal/host_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/naming/internal/uri.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxFallbacks = 8;  // Of one server.

bool IsHostName(std::string_view text) {
  const auto is_numeric = [](char c) { return (c >= '0' && c <= '9') || c == '.'; };
  const auto is_allowed = [&](char c) {
    return is_numeric(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '-' ||
           c == '_';
  };
  // Digits and dots alone are a mistyped address.
  return std::all_of(text.begin(), text.end(), is_allowed) &&
         !std::all_of(text.begin(), text.end(), is_numeric);
}

// In an order that does not depend on that of the records, which name servers rotate.
std::vector<Endpoint> Sorted(std::vector<Endpoint> addresses) {
  std::sort(addresses.begin(), addresses.end(), [](const Endpoint& a, const Endpoint& b) {
    return std::memcmp(a.Get(), b.Get(), a.Length()) < 0;
  });
  return addresses;
}

std::vector<NameResolver::Server> ServersOf(const Host& host) {
  std::vector<Endpoint> first = Sorted(host.records.v4);
  std::vector<Endpoint> second = Sorted(host.records.v6);
  if (first.empty()) first.swap(second);
  std::vector<NameResolver::Server> servers;
  servers.reserve(first.size());
  for (const Endpoint& address : first) servers.push_back({address, host.text});
  for (size_t i = 0; !second.empty() && i < std::max(first.size(), second.size()); ++i) {
    std::vector<Endpoint>& fallbacks = servers[i % first.size()].fallbacks;
    if (fallbacks.size() < kMaxFallbacks) fallbacks.push_back(second[i % second.size()]);
  }
  return servers;
}

}  // namespace

Expected<Host> Host::Parse(std::string_view text, uint16_t default_port) {
  if (const auto address = EndpointFromString(text)) return Host{"", 0, {{*address}}, kNever};
  std::string full(text);
  if (default_port != 0 && (text.ends_with(']') || text.find(':') == text.npos)) {
    full += fmt::format(":{}", default_port);
    if (const auto address = EndpointFromString(full); address && address->Family() != AF_UNIX) {
      return Host{"", 0, {{*address, std::string(text)}}, kNever};
    }
  }
  const std::string name = full.substr(0, full.find(':'));
  // Reading the port as part of an address checks it by the same rules.
  const auto any = EndpointFromString("0.0.0.0" + full.substr(name.size()));
  if (!any || !IsHostName(name)) {
    return Status(rpc::STATUS_INVALID_CHANNEL,
                  fmt::format("\"{}\" is not host:port, [ipv6]:port or unix:path",
                              WithoutPassword(text).substr(0, 300)));
  }
  return Host{name, any->Port(), {}, SteadyTime(), std::string(text)};
}

Expected<std::vector<Host>> Host::ParseList(std::string_view text, uint16_t default_port) {
  // Before it is split, as a password may hold a comma.
  if (WithoutPassword(text) != text) {
    return Status(rpc::STATUS_INVALID_CHANNEL, "an address takes no user and no password");
  }
  std::vector<Host> hosts;
  for (const std::string_view entry : Split(text, ',')) {
    auto host = Parse(entry, default_port);
    if (!host) return host.error();
    hosts.push_back(std::move(*host));
  }
  return hosts;
}

void HostList::Replace(std::vector<Host> hosts) {
  for (Host& host : hosts) {
    if (host.name.empty()) continue;
    const auto known = std::find_if(hosts_.begin(), hosts_.end(),
                                    [&](const Host& old) { return old.text == host.text; });
    if (known != hosts_.end()) host = *known;
  }
  hosts_ = std::move(hosts);
}

Expected<NameResolver::Answer> HostList::Resolve() {
  Answer answer{.servers = {}, .lifetime = Answer::kForever};
  SteadyTime expiry = kNever;
  for (Host& host : hosts_) {
    if (host.expiry != kNever && host.expiry <= ReadSteadyClock()) Refresh(host);
    answer.servers.insert(answer.servers.end(), host.servers.begin(), host.servers.end());
    expiry = std::min(expiry, host.expiry);
  }
  if (!hosts_.empty()) answer.why_empty = last_problem_;
  if (expiry != kNever) {
    answer.lifetime = std::chrono::ceil<std::chrono::milliseconds>(expiry - ReadSteadyClock());
  }
  return answer;
}

void HostList::Refresh(Host& host) {
  const Status status = dns_.LookUp(host.name, host.port, &host.records);
  host.expiry = TimeAfter(host.records.lifetime);
  host.servers = ServersOf(host);
  if (status.ok()) return;
  last_problem_ = status.message();
  FLARE_LOG_WARNING_EVERY_SECOND("{}; it has {} addresses from before.", last_problem_,
                                 host.servers.size());
}

Expected<std::unique_ptr<NameResolver>> NewListResolver(NamingTarget target) {
  std::string dns_servers(target.dns_servers);
  constexpr std::string_view kDnsScheme = "dns://";
  if (target.text.starts_with(kDnsScheme) && WithoutPassword(target.text) == target.text) {
    target.text.remove_prefix(kDnsScheme.size());
    const std::string_view authority = TakeUntil(&target.text, '/');
    const auto server = Host::Parse(authority, 53);
    const bool is_ip = server && server->name.empty() && server->servers[0].address.Port() != 0;
    if (target.text.empty() || !(authority.empty() || is_ip)) {
      return Status(rpc::STATUS_INVALID_CHANNEL,
                    "it is not dns:///host:port, or dns://ip:port/host:port to ask that server");
    }
    if (is_ip) dns_servers = server->servers[0].address.ToString();
  }
  auto hosts = Host::ParseList(target.text, target.default_port);
  if (!hosts) return hosts.error();
  return std::make_unique<HostList>(std::move(*hosts), dns_servers);
}

}  // namespace flare::internal
