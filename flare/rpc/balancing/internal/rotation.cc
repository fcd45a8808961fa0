#include "flare/rpc/balancing/internal/rotation.h"

#include <algorithm>

#include "flare/base/logging.h"

namespace flare::internal {
namespace {

using State = Health::State;

constexpr int kSmoothing = 8;  // The average moves by this fraction of the way to each sample.
// A server that was passed over for this many rounds is judged by its next call alone.
constexpr uint64_t kStaleRounds = 16;
// A failure counts as this many times slower than the average, so that a server which fails fast
// does not attract calls; but failures alone raise the average only so far.
constexpr int kFailurePenalty = 4;
constexpr Duration kMaxPenalty = std::chrono::seconds(1);

void Measure(Rotation::Seat& seat, Verdict verdict, Duration elapsed) {
  Duration sample = std::max(elapsed, Duration(1));
  if (verdict == Verdict::kAbandoned) {
    sample = std::max(sample, seat.latency);
  } else if (verdict != Verdict::kAnswered) {
    sample = std::max(sample, std::min(kFailurePenalty * seat.latency, kMaxPenalty));
  }
  const bool replace = std::exchange(seat.stale, false) || seat.latency.count() == 0;
  seat.latency = replace ? sample : seat.latency + (sample - seat.latency) / kSmoothing;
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
    if (old != seats_.end() && (*old)->address_hash == member.address_hash) {
      seats.push_back(*old);
      continue;
    }
    Seat& seat = *seats.emplace_back(MakeRef<Seat>());
    seat.address = member.address;
    seat.address_hash = member.address_hash;
    seat.backend = member.backend;
  }

  const SpinGuard guard(lock_);  // Released before the old seats are.
  for (const auto& seat : seats_) seat->removed = true;
  for (const auto& seat : seats) seat->removed = false;
  seats_.swap(seats);
  Recount();
}

RefPtr<Rotation::Seat> Rotation::Pick(Route& route, Repeat repeat, SteadyTime now) {
  const SpinGuard guard(lock_);
  if (now >= next_trial_) BeginTrials(now);
  const Candidates& candidates = route.fresh() ? available_ : CandidatesFor(route, repeat);
  if (candidates.empty()) return nullptr;

  size_t index = balancer_->Pick({.candidates = candidates, .turn = ++turn_, .key = route.key()});
  if (index >= candidates.size()) index %= candidates.size();
  auto* seat = const_cast<Seat*>(static_cast<const Seat*>(candidates[index]));
  seat->stale |= turn_ - seat->last_turn > kStaleRounds * seats_.size();
  seat->last_turn = turn_;
  ++seat->calls_in_flight;
  if (seat->health.state() == State::kOnTrial) {
    seat->health.Eject(now);
    Recount();
  }
  route.Add(seat->address_hash);
  return RefPtr<Seat>(seat);
}

// An ejected server may have come back, which one that has just failed this call has not.
const Rotation::Candidates& Rotation::CandidatesFor(const Route& route, Repeat repeat) {
  untried_.clear();
  for (const bool healthy_only : {true, false}) {
    for (const auto& seat : seats_) {
      if (healthy_only && seat->health.state() != State::kHealthy) continue;
      if (!route.Tried(seat->address_hash)) untried_.push_back(seat.get());
    }
    if (!untried_.empty()) return untried_;
  }
  return repeat == Repeat::kYes ? available_ : untried_;
}

void Rotation::Finish(Seat& seat, Verdict verdict, SteadyTime started, SteadyTime now, bool timed) {
  {
    const SpinGuard guard(lock_);
    --seat.calls_in_flight;
    if (timed) Measure(seat, verdict, now - started);
    if (verdict == Verdict::kAbandoned || seat.removed) return;
    if (verdict == Verdict::kAnswered) {
      if (seat.health.NoteAnswer(started)) Recount();
      return;
    }
    const bool deserved = seat.health.NoteFailure() || verdict == Verdict::kGone;
    if (!deserved || seat.health.state() != State::kHealthy || !MayEject(verdict)) return;
    seat.health.Eject(now);
    Recount();
  }
  FLARE_LOG_WARNING_EVERY_SECOND("Ejected {} until it answers a probe: it {}.", seat.address,
                                 verdict == Verdict::kGone ? "takes no calls" : "keeps failing");
}

void Rotation::Readmit(Seat& seat, SteadyTime started) {
  const SpinGuard guard(lock_);
  if (seat.health.state() != State::kHealthy && seat.health.NoteAnswer(started)) Recount();
}

// Failures may be the callers' fault, or come from overload, which ejecting makes worse. So they
// take out half of the servers at most.
bool Rotation::MayEject(Verdict verdict) const {
  return verdict == Verdict::kGone ? healthy_ > 1 : 2 * (healthy_ - 1) >= seats_.size();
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
  healthy_ = 0;
  next_trial_ = kNever;
  for (const auto& seat : seats_) {
    healthy_ += seat->health.state() == State::kHealthy;
    next_trial_ = std::min(next_trial_, seat->health.trial_time());
    if (seat->health.state() != State::kEjected) available_.push_back(seat.get());
  }
  if (healthy_ != 0 || seats_.empty()) return;
  // The last healthy one was removed.
  for (const auto& seat : seats_) seat->health = {};
  Recount();
}

}  // namespace flare::internal
