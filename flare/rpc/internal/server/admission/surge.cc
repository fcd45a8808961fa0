#include "flare/rpc/internal/server/admission/surge.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace flare::internal {
namespace {

constexpr size_t kMaxRounds = 32;

Round Join(std::span<const Round> rounds) {
  Round joined{.pile_before = rounds.front().pile_before, .pile_after = rounds.back().pile_after};
  for (const Round& round : rounds) {
    joined.length += round.length;
    joined.ended += round.ended;
    joined.pile += round.pile * round.ended;
    joined.latency += round.latency * round.ended;
  }
  joined.pile /= joined.ended;
  joined.latency /= joined.ended;
  return joined;
}

// In a queue, a call that ends has waited for as long as the calls behind it took to arrive.
Seconds TimeToArrive(double calls, const Round& round) {
  return round.length * calls / std::max(round.ended + round.growth(), 1.0);
}

}  // namespace

std::optional<Surge::Queue> Surge::Add(const Round& round) {
  // If a third as many calls end as did, the method has changed, and its past says nothing.
  const bool changed = !rounds_.empty() && round.rate() < Join(rounds_).rate() / 3;
  // If those that end have hardly waited, the pile is of other calls, which are just long.
  const bool passed = round.latency < TimeToArrive(round.pile - before_.pile_after, round) / 4;
  if (changed || passed || round.wave || round.pile_after <= before_.pile_after) {
    Restart(round);
    return std::nullopt;
  }
  rounds_.push_back(round);
  if (rounds_.size() == 1) return std::nullopt;
  const Round earlier = Join(std::span(rounds_).first(rounds_.size() / 2));
  const Round later = Join(std::span(rounds_).subspan(rounds_.size() / 2));
  if (later.growth() <= 0) Restart(round);
  if (rounds_.size() == kMaxRounds) Coarsen();
  if (!ShowsQueue(earlier, later)) return std::nullopt;
  return Queue{.now = later, .age = earlier.length + later.length};
}

void Surge::Restart(const Round& round) {
  before_ = round;
  rounds_.clear();
  round_length_ = round.latency;  // Calls that take equally long may end in waves.
}

void Surge::Coarsen() {
  for (size_t i = 0; i < kMaxRounds / 2; ++i)
    rounds_[i] = Join(std::span(rounds_).subspan(2 * i, 2));
  rounds_.resize(kMaxRounds / 2);
  round_length_ = Join(rounds_).length / rounds_.size();
}

// In a queue that grows evenly from nothing, the later half has three times the pile and the
// latency of the earlier, at the same rate. Where calls are only slow, the rate follows the pile.
bool Surge::ShowsQueue(const Round& earlier, const Round& later) const {
  if (earlier.ended < 2 * kEnoughCalls) return false;
  const double more_calls = std::min(later.pile / earlier.pile, 3.0);
  const bool piles_up = more_calls >= 1.5 && later.growth() >= earlier.growth() / 2;
  const bool slower = later.latency >= 1.5 * earlier.latency;
  // Calls that end at random would have waited for half as long.
  const bool in_turn =
      earlier.latency >= 0.75 * TimeToArrive(earlier.pile - before_.pile_after, later) &&
      later.latency - earlier.latency >= 0.75 * TimeToArrive(later.pile - earlier.pile, later);
  const double chance = 1 + 2 / std::sqrt(earlier.ended);
  const bool no_more_end = later.rate() * chance <= earlier.rate() * std::sqrt(more_calls);
  // A bottleneck keeps its pace. Stragglers of a wave that has passed end ever more seldom.
  const bool steady = later.rate() * chance >= 0.9 * earlier.rate();
  return piles_up && slower && in_turn && no_more_end && steady;
}

}  // namespace flare::internal
