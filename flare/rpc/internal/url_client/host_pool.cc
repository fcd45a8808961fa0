#include "flare/rpc/internal/url_client/host_pool.h"

#include <algorithm>
#include <chrono>
#include <string_view>
#include <utility>

#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/io/internal/tls_context.h"

namespace flare::internal {
namespace {

// Until then its name is looked up again whenever its records expire.
constexpr std::chrono::minutes kUsualIdleTimeOfAHost{1};

}  // namespace

HostPool::HostPool(HttpClient::Options options, std::string sole_uri)
    : options_(std::move(options)), sole_uri_(std::move(sole_uri)) {}

HostPool::Shard& HostPool::OwnShard() {
  return shards_[static_cast<size_t>(CurrentGroup().index()) % kShards];
}

std::shared_ptr<HostPool> HostPool::Share() {
  Shard& shard = OwnShard();
  const SpinGuard guard(shard.lock);
  std::shared_ptr<Anchor> anchor = shard.anchor.lock();
  if (!anchor) shard.anchor = anchor = std::make_shared<Anchor>(Anchor{shared_from_this()});
  return {anchor, this};
}

std::shared_ptr<HostPool::Host> HostPool::Find(const std::string& origin) {
  const SteadyTime now = ReadSteadyClock();
  {
    Shard& shard = OwnShard();
    const SpinGuard guard(shard.lock);
    if (const auto found = shard.seats.find(origin); found != shard.seats.end()) {
      found->second->used_at = now;
      return {found->second, found->second->host.get()};
    }
  }
  std::call_once(sweeps_, [this] {
    sweeper_.Start([this] {
      while (sweeper_.Sleep(idle_timeout() / 4)) DropIdleHosts();
    });
  });
  return TakeSeat(origin);
}

std::shared_ptr<HostPool::Host> HostPool::TakeSeat(const std::string& origin) {
  Dropped dropped;
  std::shared_ptr<Seat> seat;
  bool is_new = false;
  {
    const std::lock_guard lock(mutex_);
    is_new = !hosts_.contains(origin);
    if (is_new && hosts_.size() >= options_.max_hosts) MakeRoom(&dropped);
    if (is_new) hosts_[origin] = std::make_shared<Host>();
    seat = std::make_shared<Seat>(Seat{hosts_[origin], ReadSteadyClock()});
    Shard& shard = OwnShard();
    const SpinGuard guard(shard.lock);
    shard.seats.try_emplace(origin, seat);
  }
  if (is_new) {
    Fiber([self = shared_from_this(), origin, host = seat->host] {
      self->Open(origin, *host);
    }).detach();
  }
  return {seat, seat->host.get()};
}

void HostPool::Open(const std::string& origin, Host& host) {
  RpcChannel::Options options;
  options.dns_servers = options_.dns_servers;
  options.max_reply_bytes = options_.max_reply_bytes;
  options.idle_timeout = options_.idle_timeout;
  options.max_async_calls = options_.max_calls_per_host;  // Every hop takes a Channel::Hold.
  options.distrust_period = {};  // An address that a name has lost may be a stranger's by now.
  const std::string& uri = sole_uri_.empty() ? origin : sole_uri_;
  const bool secure = uri.starts_with("https:");
  if (secure) options.tls = options_.tls;
  // If there is no context, the channel tries for one of its own, and so can say why.
  host.channel = std::make_shared<Channel>(uri, options, secure ? Tls() : nullptr);

  Dropped dropped;
  if (!host.channel->open_status().ok()) {  // The next call is to try again.
    const std::lock_guard lock(mutex_);
    Drop(origin, &dropped);
  }
  host.opened.Cancel();
}

std::shared_ptr<TlsContext> HostPool::Tls() {
  const std::lock_guard lock(tls_mutex_);
  if (!tls_) tls_ = TlsContext::ForClient(options_.tls.value_or(Defaults().tls)).value_or(nullptr);
  return tls_;
}

Duration HostPool::idle_timeout() const {
  if (options_.idle_timeout.count() <= 0) return kUsualIdleTimeOfAHost;
  return TimeAfter(options_.idle_timeout, SteadyTime()).time_since_epoch();
}

void HostPool::DropIdleHosts() {
  Dropped dropped;
  const std::lock_guard lock(mutex_);
  const SteadyTime now = ReadSteadyClock();
  for (const auto& [used_at, origin] : ByLatestUse()) {
    if (now - used_at >= idle_timeout()) Drop(origin, &dropped);
  }
}

// Ordering the hosts takes a look at each, so that is done once for an eighth of them.
void HostPool::MakeRoom(Dropped* dropped) {
  const size_t count = std::max<size_t>(hosts_.size() / 8, 1);
  for (const auto& [used_at, origin] : ByLatestUse()) {
    if (dropped->size() == count) break;
    Drop(origin, dropped);
  }
}

std::multimap<SteadyTime, std::string> HostPool::ByLatestUse() {
  std::map<std::string_view, SteadyTime> latest;
  for (Shard& shard : shards_) {
    const SpinGuard guard(shard.lock);
    for (const auto& [origin, seat] : shard.seats) {
      SteadyTime& time = latest[origin];
      time = std::max(time, seat->used_at);
    }
  }
  std::multimap<SteadyTime, std::string> ordered;
  for (const auto& [origin, time] : latest) ordered.emplace(time, origin);
  return ordered;
}

void HostPool::Drop(const std::string& origin, Dropped* dropped) {
  const auto entry = hosts_.extract(origin);
  if (!entry) return;
  dropped->push_back(std::move(entry.mapped()));
  for (Shard& shard : shards_) {
    const SpinGuard guard(shard.lock);
    shard.seats.erase(origin);
  }
}

}  // namespace flare::internal
