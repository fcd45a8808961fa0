#include "flare/rpc/naming/internal/host_list.h"

#include <fmt/core.h>

#include <algorithm>

#include "flare/base/internal/backoff.h"
#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// Before a name that failed is looked up again: about what a resolver caches a failure for.
constexpr std::chrono::seconds kFailureLifetime{2};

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

}  // namespace

Expected<Host> Host::Parse(std::string_view text) {
  if (const auto address = EndpointFromString(text)) return Host{"", 0, {{*address}}, kNever};
  const std::string_view name = text.substr(0, text.find(':'));
  // Reading the port as part of an address checks it by the same rules.
  const auto any = EndpointFromString(fmt::format("0.0.0.0{}", text.substr(name.size())));
  if (!any || !IsHostName(name)) {
    return Status(
        rpc::STATUS_INVALID_CHANNEL,
        fmt::format("\"{}\" is not host:port, [ipv6]:port or unix:path", text.substr(0, 300)));
  }
  return Host{std::string(name), any->Port(), {}, SteadyTime()};
}

Expected<std::vector<Host>> Host::ParseList(std::string_view text) {
  std::vector<Host> hosts;
  for (const std::string_view entry : Split(text, ',')) {
    auto host = Parse(entry);
    if (!host) return host.error();
    hosts.push_back(std::move(*host));
  }
  return hosts;
}

void HostList::Replace(std::vector<Host> hosts) {
  for (Host& host : hosts) {
    if (host.name.empty()) continue;
    const auto known = std::find_if(hosts_.begin(), hosts_.end(), [&](const Host& old) {
      return old.name == host.name && old.port == host.port;
    });
    if (known != hosts_.end()) host = *known;
  }
  hosts_ = std::move(hosts);
}

Expected<NameResolver::Answer> HostList::Resolve() {
  Answer answer{.servers = {}, .lifetime = Answer::kForever};
  SteadyTime expiry = kNever;
  for (Host& host : hosts_) {
    if (host.expiry != kNever && host.expiry <= ReadSteadyClock()) {
      if (Status status = Refresh(host); !status.ok()) last_failure_ = std::move(status);
    }
    answer.servers.insert(answer.servers.end(), host.servers.begin(), host.servers.end());
    expiry = std::min(expiry, host.expiry);
  }
  if (answer.servers.empty() && !hosts_.empty()) return last_failure_;
  if (expiry != kNever) {
    answer.lifetime = std::chrono::ceil<std::chrono::milliseconds>(expiry - ReadSteadyClock());
  }
  return answer;
}

Status HostList::Refresh(Host& host) {
  auto answer = dns_.LookUp(host.name, host.port);
  host.expiry = TimeAfter(answer ? answer->lifetime : Jitter(kFailureLifetime));
  if (answer) {
    host.servers = std::move(answer->servers);
    return {};
  }
  FLARE_LOG_WARNING_EVERY_SECOND("{}; it keeps its {} addresses.", answer.error().message(),
                                 host.servers.size());
  return answer.error();
}

Expected<std::unique_ptr<NameResolver>> NewListResolver(NamingTarget target) {
  auto hosts = Host::ParseList(target.text);
  if (!hosts) return hosts.error();
  return std::make_unique<HostList>(std::move(*hosts), target.dns_servers);
}

}  // namespace flare::internal
