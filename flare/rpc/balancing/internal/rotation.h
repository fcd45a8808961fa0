#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "flare/base/expected.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/balancing/internal/health.h"
#include "flare/rpc/balancing/load_balancer.h"

namespace flare::internal {

struct Target;

// One that is built in, or registered. In balancers.cc.
Expected<std::unique_ptr<LoadBalancer>> NewLoadBalancer(std::string_view name);

// What the balancing knows of one call: its key, and the servers that it has tried.
class Route {
 public:
  explicit Route(std::optional<uint64_t> key) : key_(key) {}

  std::optional<uint64_t> key() const { return key_; }
  bool fresh() const { return count_ == 0; }
  size_t length() const { return count_; }

  // Whether its latest pick was the probe of an ejected server.
  bool probes() const { return probes_; }

  void Add(uint64_t address_hash, bool probes = false) {
    tried_[count_++ % kRemembered] = address_hash;
    probes_ = probes;
  }
  void ForgetLatest() { --count_; }
  void Forget() { count_ = 0; }
  bool Tried(uint64_t address_hash) const {
    const auto end = tried_.begin() + std::min(count_, kRemembered);
    return std::find(tried_.begin(), end, address_hash) != end;
  }

 private:
  static constexpr size_t kRemembered = 8;  // The latest. By default there are three attempts.

  std::optional<uint64_t> key_;
  size_t count_ = 0;
  bool probes_ = false;
  std::array<uint64_t, kRemembered> tried_;
};

// One scheduling group's view of a channel's servers: their load and health, and its balancer. Like
// its connections, these are the group's own, so a call writes nothing that another group reads.
// Thread-safe. It reads no clock.
class alignas(kCacheLineBytes) Rotation {
 public:
  struct Member {
    Endpoint address;
    uint64_t address_hash;
    std::shared_ptr<Target> target;
  };

  // A server's place in the rotation. The calls in flight keep it after it has been removed.
  struct alignas(kCacheLineBytes) Seat : LoadBalancer::Candidate, RefCounted<Seat> {
    std::shared_ptr<Target> target;
    Tally tally;         // Of the attempts that reached it.
    bool stale = false;  // Its latency dates from long ago.
    bool removed = false;
    Health health;
    uint64_t times_gone = 0;
    uint64_t ejections = 0;
    std::vector<uint64_t> failed_keys;  // The latest few, oldest first.
  };

  // How an attempt went.
  struct Ending {
    Verdict verdict;
    SteadyTime started;
    SteadyTime ended;
    bool timed = true;      // Its length says something of its server's speed.
    bool answered = false;  // NoteAnswer has counted it.
  };

  // What the metrics show of a server.
  struct Figures {
    Endpoint address;
    Tally attempts;
    uint64_t ejections = 0;
    bool ejected = false;
    Duration latency{};  // A moving average.
  };

  // Whether a call that has tried every server may go to one of them again.
  enum class Repeat : bool { kNo, kYes };

  explicit Rotation(std::unique_ptr<LoadBalancer> balancer);

  // `members` are in the order of their hashes. Those that it had keep their figures. One caller at
  // a time.
  void Update(std::span<const Member> members);

  // Adds its pick to `route`. Null if there is none. Each pick must be followed by Finish.
  RefPtr<Seat> Pick(Route& route, Repeat repeat, SteadyTime now);
  // If that ejects the server, it returns the evidence, which is empty for one that is gone.
  std::optional<Comparison> Finish(Seat& seat, const Ending& ending);
  // For a stream that has had its first message, and may go on for long before it is finished.
  void NoteAnswer(Seat& seat, SteadyTime started);

  // Notes that a call with that key has failed there. Returns whether one has lately.
  bool FailsAgain(Seat& seat, uint64_t key);

  // Whether a healthy server is left that the call has not tried.
  bool HasAlternative(const Route& route);

  // In the order of the servers' hashes.
  std::vector<Figures> ReadFigures();

 private:
  using Candidates = std::vector<const LoadBalancer::Candidate*>;

  // A failed attempt that still counts as in flight.
  struct Lingering {
    Seat* seat;  // One of `seats_`.
    SteadyTime started;
  };

  const Candidates& CandidatesFor(const Route& route, Repeat repeat);
  void BeginTrials(SteadyTime now);
  void Clear(Seat& seat, Verdict verdict, SteadyTime started);
  void Linger(Seat& seat, const Ending& ending);
  void EndLingering(SteadyTime now);
  std::optional<Comparison> Blame(Seat& seat, const Ending& ending);
  void Recount();

  SpinLock lock_;
  const std::unique_ptr<LoadBalancer> balancer_;
  uint64_t turn_;
  std::vector<RefPtr<Seat>> seats_;
  Candidates untried_;         // Scratch space.
  Tally tally_;                // Of all seats, past and present.
  Duration usual_latency_{0};  // A moving average of the calls that were served. 0 before any.
  std::deque<Lingering> lingering_;

  // What Recount derives from the seats.
  Candidates available_;  // Not ejected. Empty only if there are no seats.
  size_t healthy_ = 0;
  size_t outliers_ = 0;  // Ejected for their errors.
  SteadyTime next_trial_ = kNever;
};

}  // namespace flare::internal
