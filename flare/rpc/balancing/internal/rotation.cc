#include "flare/rpc/balancing/internal/rotation.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace flare::internal {
namespace {

using State = Health::State;
using Cause = Health::Cause;

constexpr int kSmoothing = 8;  // The average moves by this fraction of the way to each sample.
// A server that was passed over for this many rounds is judged by its next call alone.
constexpr uint64_t kStaleRounds = 16;
// How long a failed attempt counts as in flight while no call has been timed.
constexpr Duration kAssumedLatency = std::chrono::seconds(1);
constexpr size_t kMaxLingering = 4096;
constexpr size_t kMaxFailedKeys = 8;

Duration Smooth(Duration average, Duration sample) {
  return average.count() == 0 ? sample : average + (sample - average) / kSmoothing;
}

void Measure(Rotation::Seat& seat, Duration sample) {
  seat.latency = std::exchange(seat.stale, false) ? sample : Smooth(seat.latency, sample);
}

}  // namespace

Rotation::Rotation(std::unique_ptr<LoadBalancer> balancer)
    : balancer_(std::move(balancer)), turn_(RandomBits() >> 1) {}

void Rotation::Update(std::span<const Member> members) {
  std::vector<RefPtr<Seat>> seats;
  seats.reserve(members.size());
  auto old = seats_.begin();
  for (const Member& member : members) {
    while (old != seats_.end() && (*old)->address_hash < member.address_hash) ++old;
    if (old != seats_.end() && (*old)->address_hash == member.address_hash &&
        (*old)->target == member.target) {
      seats.push_back(*old);
      continue;
    }
    Seat& seat = *seats.emplace_back(MakeRef<Seat>());
    seat.address = member.address;
    seat.address_hash = member.address_hash;
    seat.target = member.target;
  }

  const SpinGuard guard(lock_);  // Released before the old seats are.
  for (const auto& seat : seats_) seat->removed = true;
  for (const auto& seat : seats) seat->removed = false;
  std::erase_if(lingering_, [](const Lingering& one) { return one.seat->removed; });
  seats_.swap(seats);
  Recount();
}

RefPtr<Rotation::Seat> Rotation::Pick(Route& route, Repeat repeat, SteadyTime now) {
  const SpinGuard guard(lock_);
  if (now >= next_trial_) BeginTrials(now);
  if (!lingering_.empty()) EndLingering(now);
  const Candidates& candidates = route.fresh() ? available_ : CandidatesFor(route, repeat);
  if (candidates.empty()) return nullptr;

  size_t index = balancer_->Pick({.candidates = candidates, .turn = ++turn_, .key = route.key()});
  if (index >= candidates.size()) index %= candidates.size();
  auto* seat = const_cast<Seat*>(static_cast<const Seat*>(candidates[index]));
  seat->stale |= turn_ - seat->last_turn > kStaleRounds * seats_.size();
  seat->last_turn = turn_;
  ++seat->calls_in_flight;
  const bool probes = seat->health.state() == State::kOnTrial;
  if (probes) {
    seat->health.BeginProbe(now);
    Recount();
  }
  route.Add(seat->address_hash, probes);
  return RefPtr<Seat>(seat);
}

// An ejected server may have come back, which one that has just failed this call has not.
const Rotation::Candidates& Rotation::CandidatesFor(const Route& route, Repeat repeat) {
  untried_.clear();
  for (const bool healthy_only : {true, false}) {
    for (const auto& seat : seats_) {
      if (healthy_only && !seat->health.healthy()) continue;
      if (!route.Tried(seat->address_hash)) untried_.push_back(seat.get());
    }
    if (!untried_.empty()) return untried_;
  }
  return repeat == Repeat::kYes ? available_ : untried_;
}

bool Rotation::HasAlternative(const Route& route) {
  const SpinGuard guard(lock_);
  return std::any_of(seats_.begin(), seats_.end(), [&](const auto& seat) {
    return seat->health.healthy() && !route.Tried(seat->address_hash);
  });
}

std::optional<Comparison> Rotation::Finish(Seat& seat, const Ending& ending) {
  const Duration elapsed = std::max(ending.ended - ending.started, Duration(1));
  const SpinGuard guard(lock_);
  if (ending.verdict == Verdict::kServed) [[likely]] {
    --seat.calls_in_flight;
    if (ending.timed) {
      Measure(seat, elapsed);
      usual_latency_ = Smooth(usual_latency_, elapsed);
    }
    seat.tally.calls += !ending.answered;
    tally_.calls += !ending.answered;
    if (!seat.health.healthy()) Clear(seat, ending.verdict, ending.started);
    return std::nullopt;
  }

  Linger(seat, ending);
  if (ending.timed) {
    // Without an answer, all that is known is that one would have taken longer.
    Measure(seat, ending.verdict == Verdict::kRejected ? elapsed : std::max(elapsed, seat.latency));
    seat.latency = std::max(seat.latency, usual_latency_);
  }
  if (ending.verdict == Verdict::kAbandoned || seat.removed) return std::nullopt;
  return Blame(seat, ending);
}

void Rotation::NoteAnswer(Seat& seat, SteadyTime started) {
  const SpinGuard guard(lock_);
  ++seat.tally.calls;
  ++tally_.calls;
  Clear(seat, Verdict::kServed, started);
}

bool Rotation::FailsAgain(Seat& seat, uint64_t key) {
  const SpinGuard guard(lock_);
  std::vector<uint64_t>& keys = seat.failed_keys;
  const bool again = std::erase(keys, key) != 0;
  if (keys.size() == kMaxFailedKeys) keys.erase(keys.begin());
  keys.push_back(key);
  return again;
}

void Rotation::Clear(Seat& seat, Verdict verdict, SteadyTime started) {
  if (!seat.health.IsClearedBy(verdict, started)) return;
  seat.health.Readmit(started);
  Recount();
}

// A server that fails at once would otherwise always have the fewest calls in flight.
void Rotation::Linger(Seat& seat, const Ending& ending) {
  if (seat.removed || ending.verdict == Verdict::kAbandoned) {
    --seat.calls_in_flight;
    return;
  }
  lingering_.push_back({&seat, ending.started});
  EndLingering(ending.ended);
}

void Rotation::EndLingering(SteadyTime now) {
  const Duration stay = usual_latency_.count() != 0 ? usual_latency_ : kAssumedLatency;
  while (!lingering_.empty() &&
         (lingering_.front().started + stay <= now || lingering_.size() > kMaxLingering)) {
    --lingering_.front().seat->calls_in_flight;
    lingering_.pop_front();
  }
}

// Errors may come from overload, which ejecting makes worse. So they take out at most half of the
// servers that can be reached.
std::optional<Comparison> Rotation::Blame(Seat& seat, const Ending& ending) {
  Comparison evidence;
  if (ending.verdict == Verdict::kGone) {
    ++seat.times_gone;
    if (!seat.health.healthy() || healthy_ + outliers_ == 1) return std::nullopt;
    seat.health.Eject(Cause::kGone, ending.ended);
  } else {
    Clear(seat, ending.verdict, ending.started);
    seat.health.Suspect(seat.tally, tally_);
    for (Tally* tally : {&seat.tally, &tally_}) {
      tally->calls += !ending.answered;
      ++tally->errors;
    }
    if (!seat.health.healthy() || outliers_ + 2 > healthy_) return std::nullopt;
    evidence = seat.health.Compare(seat.tally, tally_);
    if (!evidence.IsOutlier()) return std::nullopt;
    seat.health.Eject(Cause::kErrors, ending.ended);
  }
  ++seat.ejections;
  Recount();
  return evidence;
}

std::vector<Rotation::Figures> Rotation::ReadFigures() {
  std::vector<Figures> all;
  const SpinGuard guard(lock_);
  all.reserve(seats_.size());
  for (const auto& seat : seats_) {
    const Tally attempts = {seat->tally.calls + seat->times_gone,
                            seat->tally.errors + seat->times_gone};
    all.push_back(
        {seat->address, attempts, seat->ejections, !seat->health.healthy(), seat->latency});
  }
  return all;
}

void Rotation::BeginTrials(SteadyTime now) {
  for (const auto& seat : seats_) {
    if (seat->health.trial_time() > now) continue;
    seat->health.BeginTrial();
    seat->latency = {};  // Or the balancer might never pick it.
  }
  Recount();
}

void Rotation::Recount() {
  available_.clear();
  healthy_ = outliers_ = 0;
  next_trial_ = kNever;
  for (const auto& seat : seats_) {
    const Health& health = seat->health;
    healthy_ += health.healthy();
    outliers_ += !health.healthy() && health.cause() == Cause::kErrors;
    next_trial_ = std::min(next_trial_, health.trial_time());
    if (health.state() != State::kEjected) available_.push_back(seat.get());
  }
  if (seats_.empty() || (healthy_ != 0 && outliers_ <= healthy_)) return;

  // Healthy ones have gone or were removed, and too few are left.
  const bool none_reachable = outliers_ == 0;
  size_t excess = none_reachable ? seats_.size() : (outliers_ - healthy_ + 1) / 2;
  for (const auto& seat : seats_) {
    const bool outlier = !seat->health.healthy() && seat->health.cause() == Cause::kErrors;
    if (excess == 0 || !(outlier || none_reachable)) continue;
    seat->health = {};
    --excess;
  }
  Recount();
}

}  // namespace flare::internal
