#include "flare/rpc/internal/client/backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// Where every call needs a connection of its own.
constexpr size_t kMaxIdleForCalls = 1024;
// Where only some do: enough for steady traffic, without keeping every descriptor of a burst.
constexpr size_t kMaxIdleForSome = 64;

// In one shard. At the 100 streams that many HTTP/2 servers allow, that is for 3,300 calls.
constexpr size_t kMaxSpares = 32;
// In one shard, while the server is not known to decline sharing.
constexpr size_t kMaxTrials = 32;
// A call waits rather than queue behind more than this.
constexpr size_t kMaxUnsentBytes = size_t{8} << 20;

bool IsVacant(const RefPtr<ClientConnection>& place) { return !place || !place->usable(); }

// A server that refuses a request, or hangs up on it, has answered too.
bool WasAnswered(const Attempt& attempt) {
  const int code = attempt.status.code();
  const bool unsent = attempt.never_ran && code == rpc::STATUS_FAIL_TO_CONNECT;
  return !unsent && !attempt.turned_away && !attempt.cancelled && code != rpc::STATUS_TIMEOUT;
}

bool LendsToCalls(const Protocol& protocol) {
  return protocol.replies == Replies::kOneAtATime || protocol.replies == Replies::kByIdOnceProven;
}

size_t CountShards(int max_connections) {
  const size_t groups = Scheduler::Get().group_count();
  return max_connections > 0 ? std::min<size_t>(groups, max_connections) : groups;
}

}  // namespace

Backend::Backend(const Protocol& protocol, ServerAddress address, int max_connections,
                 const ConnectionOptions& options)
    : protocol_(protocol),
      address_(std::move(address)),
      options_(options),
      shards_(CountShards(max_connections)),
      max_idle_(LendsToCalls(protocol) ? kMaxIdleForCalls : kMaxIdleForSome) {
  options_.server_limits = std::make_shared<ServerLimits>();
  const size_t total = std::max<size_t>(max_connections, shards_.size());
  for (size_t i = 0; i < total; ++i) shards_[i % shards_.size()].shared.emplace_back();
  for (Shard& shard : shards_) shard.regular = shard.shared.size();
}

Backend::~Backend() {
  for (const Shard& shard : shards_) {
    for (const ConnectionPtr& connection : shard.idle) connection->Retire();
    for (const ConnectionPtr& connection : shard.shared) {
      if (connection) connection->Retire();
    }
  }
}

size_t Backend::CountConnections() {
  size_t count = 0;
  for (Shard& shard : shards_) {
    const SpinGuard guard(shard.lock);
    count += shard.shared.size() - std::ranges::count_if(shard.shared, IsVacant);
    count += shard.idle.size() - std::ranges::count_if(shard.idle, IsVacant);
  }
  return count;
}

// For `attempt`, or `stream` if that is not null. It takes a `place` in line if it has to wait.
[[gnu::always_inline]] inline Backend::Lease Backend::Connect(Attempt& attempt,
                                                              AttemptStream* stream, Place& place) {
  Shard& shard = shards_[static_cast<uint32_t>(CurrentGroup().index()) % shards_.size()];
  attempt.host = address_.host;
  if (stream ? !protocol_.streams_share_connections
             : protocol_.replies == Replies::kOneAtATime || attempt.request.alone) {
    return Borrow({nullptr, &shard}, attempt, stream);
  }
  do {
    std::optional<Lease> lease;
    {
      const SpinGuard guard(shard.lock);
      if (++shard.turn == shard.regular) shard.turn = 0;
      const ConnectionPtr& next = shard.shared[shard.turn];
      if (next && next->Admit(attempt, stream)) return {next};
      lease = ShareAnother(shard, attempt, stream, place.has_value());
    }
    if (!lease) continue;
    if (!lease->lender) return std::move(*lease);
    if (!lease->probes) return Borrow(std::move(*lease), attempt, stream);
    place.reset();  // Another verdict may come first, and the line must then move.
    Probe(std::move(*lease), attempt);
  } while (AwaitRoom(shard, place, attempt));
  return {};
}

void Backend::Call(Attempt& attempt) {
  Place place;
  Lease lease = Connect(attempt, nullptr, place);
  if (!lease.connection) return;
  const bool sent = lease.connection->Send(attempt);
  place.reset();  // Only now, so that the next in line sees how much room is left.
  if (sent) lease.connection->Await(attempt);
  if (!lease.lender) return;
  Return(std::move(lease), attempt, /*reusable=*/!attempt.request.alone || attempt.status.ok());
}

Backend::Lease Backend::Connect(Attempt& attempt, AttemptStream& stream) {
  Place none;
  return Connect(attempt, &stream, none);
}

// Under the shard's lock, also while it connects, as those who wait for the lock need that same
// connection. It does not block. Nothing if the caller must wait, and a lease with only a lender if
// it must borrow.
std::optional<Backend::Lease> Backend::ShareAnother(Shard& shard, Attempt& attempt,
                                                    AttemptStream* stream, bool in_line) {
  if (ConnectionPtr& next = shard.shared[shard.turn]; IsVacant(next)) {
    return Fill(shard, next, shard.regular, attempt, stream);
  }
  for (const ConnectionPtr& other : shard.shared) {
    if (other && other->Admit(attempt, stream)) return Lease{other};
  }
  const size_t places = shard.regular + kMaxSpares;
  while (true) {  // Again only if the shortest queue has just become a vacancy.
    if (ConnectionPtr* vacancy = FindVacancy(shard, places)) {
      return Fill(shard, *vacancy, places, attempt, stream);
    }
    const ConnectionPtr& shortest = *std::ranges::min_element(
        shard.shared, {}, [](const ConnectionPtr& one) { return one->unsent_bytes(); });
    const bool others_are_ahead = !in_line && !shard.line.empty();
    if (!stream && (others_are_ahead || shortest->unsent_bytes() > kMaxUnsentBytes))
      return std::nullopt;
    if (shortest->AdmitToQueue(attempt, stream)) return Lease{shortest};
  }
}

std::optional<Backend::Lease> Backend::Fill(Shard& shard, ConnectionPtr& vacancy, size_t places,
                                            Attempt& attempt, AttemptStream* stream) {
  if (protocol_.replies != Replies::kByIdOnceProven) {
    return Lease{vacancy = ClientConnection::Open(protocol_, address_, options_, attempt, stream)};
  }
  const bool must_wait = shard.trials >= kMaxTrials && !shard.sharing_declined && !stream;
  if (must_wait && shard.trials != kMaxTrials) return std::nullopt;
  ++shard.trials;
  return Lease{.connection = nullptr, .lender = &shard, .places = places, .probes = must_wait};
}

// It ends when the attempt that waits for it does, at the latest.
void Backend::Probe(Lease lease, const Attempt& waiting) {
  ClientRequest request(kProbeRequests, "probe");
  request.deadline = waiting.request.deadline;
  request.parent = waiting.request.parent;
  Attempt probe(request, *waiting.cancellation, waiting.sent);
  probe.host = waiting.host;
  lease = Borrow(std::move(lease), probe, nullptr);
  if (!lease.connection) return;
  if (lease.connection->Send(probe)) lease.connection->Await(probe);
  Return(std::move(lease), probe, /*reusable=*/true);
}

// The first among so many places, or null.
Backend::ConnectionPtr* Backend::FindVacancy(Shard& shard, size_t places) {
  for (size_t i = 0; i != places; ++i) {
    if (i == shard.shared.size()) return &shard.shared.emplace_back();
    if (IsVacant(shard.shared[i])) return &shard.shared[i];
  }
  return nullptr;
}

// False if the attempt has ended instead.
bool Backend::AwaitRoom(Shard& shard, Place& place, Attempt& attempt) const {
  if (!place) place.emplace(shard.line);
  attempt.cancelled = !place->AwaitTurn(attempt);
  attempt.sent = ReadSteadyClock();
  if (!attempt.cancelled && attempt.sent < attempt.request.deadline) return true;
  attempt.never_ran = true;
  attempt.status =
      attempt.cancelled
          ? Status(rpc::STATUS_CANCELLED, "the call was cancelled")
          : Status(
                rpc::STATUS_TIMEOUT,
                fmt::format(
                    "the call was not sent by its deadline, as {} is behind with earlier requests",
                    address().ToString()));
  return false;
}

// Gives `lease` a connection from its lender.
Backend::Lease Backend::Borrow(Lease lease, Attempt& attempt, AttemptStream* stream) {
  Shard& shard = *lease.lender;
  {
    const SpinGuard guard(shard.lock);
    // One that may become shared is a new one: streams would miss theirs.
    const bool takes_idle = lease.places == 0 || shard.sharing_declined;
    while (takes_idle && !shard.idle.empty()) {
      lease.connection = std::move(shard.idle.back());
      shard.idle.pop_back();
      if (lease.connection->Admit(attempt, stream)) return lease;
      lease.connection->Retire();
    }
  }
  lease.connection = ClientConnection::Open(protocol_, address_, options_, attempt, stream);
  if (!lease.connection && lease.places != 0) {
    const SpinGuard guard(shard.lock);
    --shard.trials;
  }
  return lease;
}

void Backend::Return(Lease lease, const Attempt& attempt, bool reusable) {
  Shard* const shard = lease.lender;
  if (!shard || Keep(lease, attempt, reusable)) return;
  lease.connection->Retire();
  if (!attempt.turned_away) return;
  // The others have been idle for longer, and the attempt is not to try them one by one.
  shard->lock.lock();
  const std::vector<ConnectionPtr> stale = std::exchange(shard->idle, {});
  shard->lock.unlock();
  for (const ConnectionPtr& connection : stale) connection->Retire();
}

// Ends its trial, if it is on one. False if it is of no more use, or there is no place for it.
bool Backend::Keep(Lease& lease, const Attempt& attempt, bool reusable) const {
  Shard& shard = *lease.lender;
  const bool on_trial = lease.places != 0;
  const bool proven = on_trial && lease.connection->shared();
  const SpinGuard guard(shard.lock);
  if (on_trial) --shard.trials;
  if (on_trial && WasAnswered(attempt)) shard.sharing_declined = !proven;
  if (!reusable || !lease.connection->usable()) return false;
  if (proven) {
    ConnectionPtr* const vacancy = FindVacancy(shard, lease.places);
    if (vacancy) *vacancy = std::move(lease.connection);
    return vacancy != nullptr;
  }
  if (shard.idle.size() >= max_idle_) return false;
  shard.idle.push_back(std::move(lease.connection));
  return true;
}

}  // namespace flare::internal
