// The hosts that an HttpClient has called lately, each with a channel.
//
// One table has the hosts. A group that has called a host has a *seat* for it, which counts that
// group's references and notes its latest use, so a steady call writes nothing that another group
// writes. Seats are added and removed only under the table's lock, so none outlasts its host's
// entry. A call keeps its seat, and so its channel, also when the host is dropped.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/mutex.h"
#include "flare/rpc/http_client.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/naming/internal/background_fiber.h"

namespace flare::internal {

// Thread-safe. All but its constructor, its destructor and options() need a RuntimeHold.
class HostPool : public std::enable_shared_from_this<HostPool> {
 public:
  // Its channel is opened on a fiber of its own, as a name's lookup knows no call's deadline.
  struct Host {
    CancelSignal opened;  // Raised once `channel` is set, whether or not that is open.
    std::shared_ptr<Channel> channel;
  };

  // With a `sole_uri`, that is where every host's channel leads.
  explicit HostPool(HttpClient::Options options, std::string sole_uri = "");

  const HttpClient::Options& options() const { return options_; }
  bool has_sole_uri() const { return !sole_uri_.empty(); }

  // `origin` is as Url::Origin gives it. Does not wait for the host to be opened.
  std::shared_ptr<Host> Find(const std::string& origin);

  // As shared_from_this, with a count that is the calling group's own.
  std::shared_ptr<HostPool> Share();

 private:
  struct alignas(kCacheLineBytes) Seat {
    std::shared_ptr<Host> host;
    SteadyTime used_at;
  };
  struct alignas(kCacheLineBytes) Anchor {
    std::shared_ptr<HostPool> pool;
  };
  struct alignas(kCacheLineBytes) Shard {
    SpinLock lock;
    std::map<std::string, std::shared_ptr<Seat>> seats;
    std::weak_ptr<Anchor> anchor;
  };
  // Closing a channel may wait, so these are destroyed outside the locks.
  using Dropped = std::vector<std::shared_ptr<Host>>;

  // The runtime, and so the number of groups, may come later than the pool.
  static constexpr size_t kShards = 32;

  Shard& OwnShard();
  std::shared_ptr<Host> TakeSeat(const std::string& origin);
  void Open(const std::string& origin, Host& host);
  std::shared_ptr<TlsContext> Tls();
  Duration idle_timeout() const;
  void DropIdleHosts();

  // These are called under `mutex_`.
  void MakeRoom(Dropped* dropped);
  std::multimap<SteadyTime, std::string> ByLatestUse();
  void Drop(const std::string& origin, Dropped* dropped);

  const HttpClient::Options options_;
  const std::string sole_uri_;
  std::array<Shard, kShards> shards_;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Host>> hosts_;
  std::once_flag sweeps_;

  // All hosts share one context, as the system's authorities take long to load, and much memory.
  fiber::Mutex tls_mutex_;
  std::shared_ptr<TlsContext> tls_;

  BackgroundFiber sweeper_;  // Last, as it uses the rest.
};

}  // namespace flare::internal
