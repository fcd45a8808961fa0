#include "flare/rpc/internal/client/backend_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "flare/base/internal/hash.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/naming/internal/dns.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal {
namespace {

struct OpenSets {
  std::mutex mutex;  // Also for each set's `targets_`, where that is not read by its own watcher.
  std::set<std::pair<std::string_view, const BackendSet*>> by_uri;
};

OpenSets& TheOpenSets() {
  static auto& sets = *new OpenSets;
  return sets;
}

ConnectionOptions ConnectionOptionsOf(const RpcChannel::Options& options) {
  const auto bounded = [](std::chrono::milliseconds time) {
    constexpr std::chrono::milliseconds kYear = std::chrono::hours(365 * 24);
    return Duration(std::min(time, kYear));
  };
  ConnectionOptions result;
  result.max_reply_bytes =
      options.max_reply_bytes != 0 ? options.max_reply_bytes : Defaults().max_reply_bytes;
  result.keepalive_time = bounded(options.keepalive_time);
  result.keepalive_timeout = bounded(options.keepalive_timeout);
  result.idle_timeout = bounded(options.idle_timeout);
  return result;
}

}  // namespace

BackendSet::BackendSet(const Protocol& protocol, const RpcChannel::Options& options)
    : protocol_(protocol),
      max_connections_(options.max_connections_per_server > 0
                           ? options.max_connections_per_server
                           : Defaults().max_connections_per_server),
      connection_options_(ConnectionOptionsOf(options)) {}

Expected<std::unique_ptr<BackendSet>> BackendSet::Open(const Protocol& protocol,
                                                       std::string_view uri,
                                                       std::string_view target,
                                                       const RpcChannel::Options& options,
                                                       std::shared_ptr<TlsContext> tls) {
  const Nslb nslb = ParseNslb(options.override_nslb);
  auto set = std::make_unique<BackendSet>(protocol, options);
  set->tls_ = std::move(tls);
  while (set->rotations_.size() < Scheduler::Get().group_count()) {
    auto balancer = NewLoadBalancer(nslb.balancer);
    if (!balancer) return balancer.error();
    set->rotations_.push_back(std::make_unique<Rotation>(std::move(*balancer)));
  }
  if (Status status = Dns::CheckServers(options.dns_servers); !status.ok()) return status;
  auto resolver =
      NewNameResolver(nslb.naming, {target, options.dns_servers, ParseUri(uri)->default_port,
                                    options.etcd ? &*options.etcd : nullptr});
  if (!resolver) return resolver.error();

  set->watcher_ = std::make_unique<NameWatcher>(
      std::string(uri), std::move(*resolver),
      [self = set.get()](const auto& servers) { self->Update(servers); }, options.distrust_period);
  if (set->watcher_->settled() && set->targets_.size() == 1) {
    set->only_ = set->targets_.begin()->second.get();
  } else {
    set->metrics_.emplace([self = set.get()](MetricReport& report) { self->Collect(report); });
  }
  set->uri_ = WithoutPassword(uri);
  const std::lock_guard lock(TheOpenSets().mutex);
  TheOpenSets().by_uri.emplace(set->uri_, set.get());
  return set;
}

BackendSet::~BackendSet() {
  const std::lock_guard lock(TheOpenSets().mutex);
  TheOpenSets().by_uri.erase({uri_, this});
}

std::vector<BackendSet::Figures> BackendSet::ReadAll(size_t at_most) {
  std::vector<Figures> all;
  const std::lock_guard lock(TheOpenSets().mutex);
  for (const auto& [uri, set] : TheOpenSets().by_uri) {
    if (all.size() == at_most) break;
    all.push_back(set->Read());
  }
  return all;
}

BackendSet::Figures BackendSet::Read() const {
  Figures figures{.uri = uri_, .problem = watcher_->problem(), .balanced = !only_, .servers = {}};
  std::map<std::string, Rotation::Figures> by_address = SumRotations();
  for (const auto& [hash, target] : targets_) {
    Backend& backend = target->backend;
    figures.servers.push_back(
        {by_address[backend.address().ToString()], backend.CountConnections()});
    figures.servers.back().calls.address = backend.address();
  }
  return figures;
}

Status BackendSet::NoPeer() const {
  return Status(rpc::STATUS_NO_PEER, "the channel has no server: " + watcher_->problem());
}

Ticket BackendSet::Balance(Route& route, Rotation::Repeat repeat, SteadyTime now) {
  Rotation& rotation =
      *rotations_[static_cast<uint32_t>(CurrentGroup().index()) % rotations_.size()];
  auto seat = rotation.Pick(route, repeat, now);
  return seat ? Ticket(&rotation, std::move(seat), route, now) : Ticket();
}

// A backend that is dropped here closes its connections when its last call has ended.
void BackendSet::Update(const std::vector<NameResolver::Server>& servers) {
  std::map<uint64_t, std::shared_ptr<Target>> targets;
  for (const NameResolver::Server& server : servers) {
    const Endpoint& address = server.address;
    const std::string& host = server.host;
    const std::string text = address.ToString();
    const uint64_t hash = HashBytes(text);
    const auto known = targets_.find(hash);
    if (known != targets_.end() && known->second->fallbacks == server.fallbacks)
      targets.insert(*known);
    if (targets.contains(hash)) continue;
    const std::string name = !host.empty()                 ? host
                             : address.Family() == AF_UNIX ? "localhost"
                                                           : text;
    targets[hash] =
        std::make_shared<Target>(protocol_, ServerAddress{address, name, tls_, server.fallbacks},
                                 max_connections_, connection_options_);
  }
  {
    const std::lock_guard lock(TheOpenSets().mutex);
    targets_.swap(targets);
  }

  std::vector<Rotation::Member> members;
  members.reserve(targets_.size());
  for (const auto& [hash, target] : targets_) {
    members.push_back({target->backend.address(), hash, target});
  }
  for (const auto& rotation : rotations_) rotation->Update(members);
}

// The latency is that of the group which finds the server slowest.
std::map<std::string, Rotation::Figures> BackendSet::SumRotations() const {
  std::map<std::string, Rotation::Figures> by_address;
  for (const auto& rotation : rotations_) {
    for (const Rotation::Figures& part : rotation->ReadFigures()) {
      Rotation::Figures& sum = by_address[part.address.ToString()];
      sum.attempts.calls += part.attempts.calls;
      sum.attempts.errors += part.attempts.errors;
      sum.ejections += part.ejections;
      sum.ejected |= part.ejected;
      sum.latency = std::max(sum.latency, part.latency);
    }
  }
  return by_address;
}

void BackendSet::Collect(MetricReport& report) const {
  for (const auto& [address, sum] : SumRotations()) {
    const MetricLabels target = {{"target", address}};
    report.Counter("flare_client_target_attempts_total",
                   "Attempts on a server that were considered for its ejection.",
                   static_cast<double>(sum.attempts.calls), target);
    report.Counter("flare_client_target_errors_total", "Attempts that counted against a server.",
                   static_cast<double>(sum.attempts.errors), target);
    report.Counter("flare_client_target_ejections_total",
                   "Times that a scheduling group has ejected a server.",
                   static_cast<double>(sum.ejections), target);
    report.Gauge("flare_client_target_ejected", "Channels that have a server ejected now.",
                 sum.ejected, target);
  }
}

}  // namespace flare::internal
