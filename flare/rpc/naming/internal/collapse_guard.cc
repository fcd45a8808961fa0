#include "flare/rpc/naming/internal/collapse_guard.h"

#include <cerrno>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "flare/base/logging.h"
#include "flare/fiber/latch.h"
#include "flare/io/internal/dial_race.h"

namespace flare::internal {
namespace {

constexpr std::chrono::milliseconds kTick{100};
constexpr std::chrono::seconds kCheckInterval{2};
constexpr std::chrono::milliseconds kCheckTimeout{1500};  // Enough for one lost SYN.
constexpr size_t kMaxChecksAtOnce = 64;
constexpr size_t kMaxWithdrawn = 100'000;

// Whether each accepts a connection.
std::vector<bool> Check(const CollapseGuard::Servers& servers) {
  const auto ended = std::make_shared<fiber::Latch>(servers.size());
  std::deque<DialRace> races;
  for (const NameResolver::Server& server : servers) {
    std::vector<Endpoint> addresses = server.fallbacks;
    addresses.insert(addresses.begin(), server.address);
    races.emplace_back(std::move(addresses)).Start([ended] { ended->count_down(); });
  }
  (void)ended->wait_for(kCheckTimeout);
  std::vector<bool> accepted;
  for (DialRace& race : races) {
    UniqueFd socket;
    const int error = race.Take(&socket);
    // This process's lack of descriptors is not the server's fault.
    accepted.push_back(error == 0 || error == EMFILE || error == ENFILE);
  }
  return accepted;
}

}  // namespace

CollapseGuard::CollapseGuard(std::string uri, Duration period, Listener listener)
    : uri_(std::move(uri)), period_(period), listener_(std::move(listener)) {}

void CollapseGuard::Update(Servers listed) {
  const std::lock_guard lock(mutex_);
  if (listed == listed_) return;
  std::set<std::string> addresses;
  for (const NameResolver::Server& server : listed) addresses.insert(server.address.ToString());
  std::erase_if(withdrawn_, [&](const auto& entry) { return addresses.contains(entry.first); });
  const SteadyTime until = TimeAfter(period_);
  for (NameResolver::Server& server : listed_) {
    std::string address = server.address.ToString();
    if (addresses.contains(address) || withdrawn_.size() == kMaxWithdrawn) continue;
    withdrawn_.emplace(std::move(address), Withdrawn{std::move(server), until});
  }
  past_counts_[listed_count_] = until;
  listed_ = std::move(listed);
  listed_count_ = addresses.size();
  Publish();
}

void CollapseGuard::Publish() {
  const SteadyTime now = ReadSteadyClock();
  std::erase_if(withdrawn_, [&](const auto& entry) { return entry.second.until <= now; });
  std::erase_if(past_counts_, [&](const auto& entry) { return entry.second <= now; });
  const size_t most = past_counts_.empty() ? 0 : past_counts_.rbegin()->first;
  const bool was_collapsed = std::exchange(collapsed_, 2 * listed_count_ < most);

  Servers servers = listed_;
  for (auto& [address, withdrawn] : withdrawn_) {
    if (withdrawn.state != Withdrawn::State::kServing) continue;
    if (collapsed_) {
      servers.push_back(withdrawn.server);
    } else {
      withdrawn.state = Withdrawn::State::kDropped;
      withdrawn.next_check = {};
    }
  }
  if (servers != published_) {
    published_ = std::move(servers);
    listener_(published_);
  }

  if (collapsed_ == was_collapsed) return;
  if (!collapsed_) {
    FLARE_LOG_INFO("Going on with only the {} servers that {} lists.", listed_count_, uri_);
    return;
  }
  FLARE_LOG_WARNING(
      "The list of {} has fallen from {} servers to {}. Those that it lost get calls for up to "
      "{:g} s more, while they accept connections (RpcChannel::Options::distrust_period).",
      uri_, most, listed_count_, std::chrono::duration<double>(period_).count());
  collapses_.release();
  if (std::exchange(watching_, true)) return;
  fiber_.Start(
      [this] {
        for (collapses_.acquire(); !fiber_.stopping(); collapses_.acquire()) Watch();
      },
      [this] { collapses_.release(); });
}

// Returns when the collapse is over.
void CollapseGuard::Watch() {
  do {
    const Servers due = TakeDueForCheck();
    const std::vector<bool> accepted = Check(due);
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < due.size(); ++i) {
      const auto found = withdrawn_.find(due[i].address.ToString());
      if (found == withdrawn_.end()) continue;
      found->second.state = accepted[i] ? Withdrawn::State::kServing : Withdrawn::State::kGone;
    }
    Publish();
    if (!collapsed_) return;
  } while (fiber_.Sleep(kTick));
}

// Those that have waited longest.
CollapseGuard::Servers CollapseGuard::TakeDueForCheck() {
  const std::lock_guard lock(mutex_);
  const SteadyTime now = ReadSteadyClock();
  std::multimap<SteadyTime, Withdrawn*> due;
  for (auto& [address, withdrawn] : withdrawn_) {
    if (withdrawn.state == Withdrawn::State::kGone || withdrawn.next_check > now) continue;
    due.emplace(withdrawn.next_check, &withdrawn);
  }
  Servers servers;
  for (auto at = due.begin(); at != due.end() && servers.size() < kMaxChecksAtOnce; ++at) {
    at->second->next_check = now + kCheckInterval;
    servers.push_back(at->second->server);
  }
  return servers;
}

}  // namespace flare::internal
