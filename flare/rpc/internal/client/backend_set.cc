#include "flare/rpc/internal/client/backend_set.h"

#include <fmt/core.h>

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

Verdict Judge(const Attempt& attempt) {
  if (attempt.cancelled) return Verdict::kAbandoned;
  switch (attempt.status.code()) {
    case rpc::STATUS_FAIL_TO_CONNECT:
    case rpc::STATUS_OUT_OF_SERVICE:
      // Without that proof, a relay may be speaking of another server.
      return attempt.never_ran ? Verdict::kGone : Verdict::kFailed;
    case rpc::STATUS_TIMEOUT:
    case rpc::STATUS_OVERLOADED:
    case rpc::STATUS_NO_PEER:
    case rpc::STATUS_FAILED:
    case rpc::STATUS_IO_ERROR:
    case rpc::STATUS_SERVICE_NOT_FOUND:
      return Verdict::kFailed;
    default:
      return Verdict::kAnswered;
  }
}

}  // namespace

void Ticket::Report(const Attempt& attempt, bool timed) {
  if (!rotation_) return;
  const SteadyTime now = attempt.status.ok() ? TaskStartTime() : ReadSteadyClock();
  rotation_->Finish(*seat_, Judge(attempt), attempt.started, now, timed);
}

Expected<std::unique_ptr<BackendSet>> BackendSet::Open(const Protocol& protocol,
                                                       std::string_view uri,
                                                       std::string_view target,
                                                       const RpcChannel::Options& options,
                                                       std::shared_ptr<TlsContext> tls) {
  const Nslb nslb = ParseNslb(options.override_nslb);
  auto set = std::make_unique<BackendSet>(protocol, options.max_connections_per_server > 0
                                                        ? options.max_connections_per_server
                                                        : Defaults().max_connections_per_server);
  set->tls_ = std::move(tls);
  while (set->rotations_.size() < Scheduler::Get().group_count()) {
    auto balancer = NewLoadBalancer(nslb.balancer);
    if (!balancer) return balancer.error();
    set->rotations_.push_back(std::make_unique<Rotation>(std::move(*balancer)));
  }
  if (Status status = Dns::CheckServers(options.dns_servers); !status.ok()) return status;
  auto resolver = NewNameResolver(nslb.naming, {target, options.dns_servers});
  if (!resolver) return resolver.error();

  set->watcher_ = std::make_unique<NameWatcher>(
      std::string(uri), std::move(*resolver),
      [self = set.get()](const auto& servers) { self->Update(servers); });
  if (set->watcher_->settled() && set->backends_.size() == 1) {
    set->only_ = set->backends_.begin()->second.get();
  }
  return set;
}

Status BackendSet::NoPeer() const {
  return Status(rpc::STATUS_NO_PEER, "no server has been found yet: " + watcher_->problem());
}

Ticket BackendSet::Balance(Route& route, Rotation::Repeat repeat, SteadyTime now) {
  Rotation& rotation =
      *rotations_[static_cast<uint32_t>(CurrentGroup().index()) % rotations_.size()];
  auto seat = rotation.Pick(route, repeat, now);
  return seat ? Ticket(&rotation, std::move(seat)) : Ticket();
}

// A backend that is dropped here closes its connections when its last call has ended.
void BackendSet::Update(const std::vector<NameResolver::Server>& servers) {
  std::map<uint64_t, std::shared_ptr<Backend>> backends;
  for (const NameResolver::Server& server : servers) {
    const Endpoint& address = server.address;
    const std::string& host = server.host;
    const std::string text = address.ToString();
    const uint64_t hash = HashBytes(text);
    if (const auto known = backends_.find(hash); known != backends_.end()) backends.insert(*known);
    if (backends.contains(hash)) continue;
    const std::string name = !host.empty()                 ? host
                             : address.Family() == AF_UNIX ? "localhost"
                                                           : text;
    backends[hash] =
        std::make_shared<Backend>(protocol_, ServerAddress{address, name, tls_}, max_connections_);
  }
  backends_.swap(backends);

  std::vector<Rotation::Member> members;
  members.reserve(backends_.size());
  for (const auto& [hash, backend] : backends_)
    members.push_back({backend->address(), hash, backend});
  for (const auto& rotation : rotations_) rotation->Update(members);
}

}  // namespace flare::internal
