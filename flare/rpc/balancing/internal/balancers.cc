#include <algorithm>
#include <utility>

#include "flare/base/internal/hash.h"
#include "flare/rpc/balancing/internal/rotation.h"
#include "flare/rpc/internal/registry.h"

namespace flare {
namespace internal {
namespace {

// Latencies within this ratio count as equal, so that noise does not skew the load.
constexpr double kAlike = 1.5;

// A server that loses every choice would never get to show that it has recovered. So one that is r
// times slower still gets a call after 20 r rounds without: too few to reach the 99th percentile.
constexpr double kRoundsPerRatio = 20;
constexpr double kMaxRounds = 1000;

// The power of two choices: of two servers drawn at random, the one whose latency times its calls
// in flight is lower. Always taking the best of all would send every client to the same server.
class TwoChoices final : public LoadBalancer {
  size_t Pick(const Choice& choice) override {
    const uint64_t count = choice.candidates.size();
    if (count == 1) return 0;
    const uint64_t random = MixBits(choice.turn);
    const size_t first = (random >> 32) * count >> 32;
    size_t second = (random & UINT32_MAX) * (count - 1) >> 32;
    second += second >= first;
    return Prefers(*choice.candidates[first], *choice.candidates[second], choice) ? first : second;
  }

  static bool Prefers(const Candidate& a, const Candidate& b, const Choice& choice) {
    const auto [fast, slow] = a.latency <= b.latency ? std::pair(&a, &b) : std::pair(&b, &a);
    const double ratio = fast->latency.count() == 0
                             ? 1
                             : static_cast<double>(slow->latency.count()) / fast->latency.count();
    if (ratio < kAlike) return a.calls_in_flight <= b.calls_in_flight;

    const double rounds = std::min(kRoundsPerRatio * ratio, kMaxRounds);
    const bool overdue = slow->calls_in_flight == 0 &&
                         choice.turn - slow->last_turn > rounds * choice.candidates.size();
    const bool cheaper = ratio * (slow->calls_in_flight + 1) < fast->calls_in_flight + 1;
    return (overdue || cheaper ? slow : fast) == &a;
  }
};

class RoundRobin final : public LoadBalancer {
  size_t Pick(const Choice& choice) override { return choice.turn; }
};

// Rendezvous hashing: a key goes to the server whose hash with it is highest. So a server that
// comes or goes moves only its own keys, to or from all the others evenly, and a retry goes where
// the key would if its server were gone. Unlike a ring it is even without a table to build for each
// group, at the price of two multiplications for each server.
class ConsistentHash final : public LoadBalancer {
  size_t Pick(const Choice& choice) override {
    if (!choice.key) return choice.turn;
    size_t best = 0;
    uint64_t best_score = 0;
    for (size_t i = 0; i < choice.candidates.size(); ++i) {
      const uint64_t score = MixBits(*choice.key ^ choice.candidates[i]->address_hash);
      if (score > best_score) {
        best = i;
        best_score = score;
      }
    }
    return best;
  }
};

template <class Balancer>
std::unique_ptr<LoadBalancer> New() {
  return std::make_unique<Balancer>();
}

Registry<LoadBalancerFactory>& Balancers() {
  static auto& registry = *new Registry<LoadBalancerFactory>(
      "balancer",
      {{"p2c", New<TwoChoices>}, {"rr", New<RoundRobin>}, {"hash", New<ConsistentHash>}});
  return registry;
}

}  // namespace

Expected<std::unique_ptr<LoadBalancer>> NewLoadBalancer(std::string_view name) {
  const auto factory = Balancers().Find(name);
  if (!factory) return factory.error();
  if (auto balancer = (**factory)()) return balancer;
  return Status(rpc::STATUS_INVALID_CHANNEL, fmt::format("\"{}\" made no balancer", name));
}

}  // namespace internal

bool RegisterLoadBalancer(std::string_view name, LoadBalancerFactory factory) {
  return factory && internal::Balancers().Add(name, std::move(factory));
}

}  // namespace flare
