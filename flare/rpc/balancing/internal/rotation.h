#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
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

class Backend;

// One that is built in, or registered. In balancers.cc.
Expected<std::unique_ptr<LoadBalancer>> NewLoadBalancer(std::string_view name);

// What the balancing knows of one call: its key, and the servers that it has tried.
class Route {
 public:
  explicit Route(std::optional<uint64_t> key) : key_(key) {}

  std::optional<uint64_t> key() const { return key_; }
  bool fresh() const { return count_ == 0; }

  void Add(uint64_t address_hash) { tried_[count_++ % kRemembered] = address_hash; }
  bool Tried(uint64_t address_hash) const {
    const auto end = tried_.begin() + std::min(count_, kRemembered);
    return std::find(tried_.begin(), end, address_hash) != end;
  }

 private:
  static constexpr size_t kRemembered = 8;  // The latest. By default there are three attempts.

  std::optional<uint64_t> key_;
  size_t count_ = 0;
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
    std::shared_ptr<Backend> backend;
  };

  // A server's place in the rotation. The calls in flight keep it after it has been removed.
  struct alignas(kCacheLineBytes) Seat : LoadBalancer::Candidate, RefCounted<Seat> {
    std::shared_ptr<Backend> backend;
    Health health;
    bool stale = false;  // Its latency dates from long ago.
    bool removed = false;
  };

  // Whether a call that has tried every server may go to one of them again.
  enum class Repeat : bool { kNo, kYes };

  explicit Rotation(std::unique_ptr<LoadBalancer> balancer);

  // `members` are in the order of their hashes. Those that it had keep their figures. One caller at
  // a time.
  void Update(std::span<const Member> members);

  // Adds its pick to `route`. Null if there is none. Each pick must be followed by Finish.
  RefPtr<Seat> Pick(Route& route, Repeat repeat, SteadyTime now);
  // The attempt counts towards the server's latency only if it is `timed`.
  void Finish(Seat& seat, Verdict verdict, SteadyTime started, SteadyTime now, bool timed = true);
  // Ends an ejection, for an attempt that has been answered and is not finished.
  void Readmit(Seat& seat, SteadyTime started);

 private:
  using Candidates = std::vector<const LoadBalancer::Candidate*>;

  const Candidates& CandidatesFor(const Route& route, Repeat repeat);
  void BeginTrials(SteadyTime now);
  bool MayEject(Verdict verdict) const;
  void Recount();

  SpinLock lock_;
  const std::unique_ptr<LoadBalancer> balancer_;
  uint64_t turn_;
  std::vector<RefPtr<Seat>> seats_;
  Candidates untried_;  // Scratch space.

  // What Recount derives from the seats.
  Candidates available_;  // Not ejected. Empty only if there are no seats.
  size_t healthy_ = 0;
  SteadyTime next_trial_ = kNever;
};

}  // namespace flare::internal
