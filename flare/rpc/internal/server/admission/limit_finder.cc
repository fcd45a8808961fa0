#include "flare/rpc/internal/server/admission/limit_finder.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace flare::internal {
namespace {

// Of a round's calls. Some may be late in any method, as may all for a moment after a hiccup.
constexpr double kFew = 0.25;
constexpr double kMost = 1 - kFew;
constexpr int kPeriodsOfCollapse = 4;
// A measurement costs a slow method about one round's calls.
constexpr int kRoundsBetweenMeasurements = 64;

}  // namespace

void LimitFinder::Period::Add(const Period& next) {
  length += next.length;
  timeout = std::max(timeout, next.timeout);
  in_flight = next.in_flight;
  latencies.Add(next.latencies);
  late += next.late;
  ignored += next.ignored;
  refused |= next.refused;
  shed |= next.shed;
}

std::optional<size_t> LimitFinder::limit() const {
  if (!limit_) return std::nullopt;
  return static_cast<size_t>(std::ceil(limit_->calls));
}

void LimitFinder::Observe(const Period& period) {
  const bool hung = HasHung(period);
  open_.Add(period);
  most_ended_ = std::max(most_ended_, period.ended());
  if (hung) {
    // One more goes in each time, as those that hang may never end while a new one would.
    limit_ = {.calls = static_cast<double>(period.in_flight + 1),
              .capacity = healthy_goodput_,
              .hung = true};
    silence_ = {};
    OpenRound();
  } else if (limit_) {
    Steer(period);
  } else if (HasCollapsed(period)) {
    Impose(GoodputToExpect(period));
    OpenRound();
  } else if (CloseRound(surge_.round_length())) {
    Watch();
  }
}

// The proofs of overload.

bool LimitFinder::HasHung(const Period& period) {
  const bool silent = open_.in_flight != 0 && period.ended() == 0;
  // It counts from the coming of a call whose timeout is known.
  silence_ = silent && silent_timeout_ != Seconds() ? silence_ + period.length : Seconds();
  silent_timeout_ = silent ? std::max(silent_timeout_, period.timeout) : Seconds();
  return (limit_ || period.in_flight >= Surge::kEnoughCalls) && silence_ > options_.persistence &&
         silence_ / 2 > silent_timeout_;
}

void LimitFinder::Watch() {
  if (const auto queue = surge_.Add(round_); queue && IsOverload(*queue)) {
    Impose(queue->now.rate());
  } else if (shed_) {
    Impose(round_.rate());
  }
}

bool LimitFinder::IsOverload(const Surge::Queue& queue) const {
  if (round_.latency < ShortLatency()) return false;
  const Seconds patience = timeout_ == Seconds::max() ? 2 * options_.persistence : timeout_;
  const Seconds wait(round_.pile_after / queue.now.rate());
  const bool steep = queue.now.growth() > queue.now.ended / 3;
  const bool matters = wait > std::min(patience / 4, 3 * options_.persistence);
  return wait > patience || (steep && matters && queue.age >= options_.persistence);
}

// It does not wait for rounds, which may be as long as the calls: each that is let in meanwhile
// adds to a queue that lasts after its caller has gone.
bool LimitFinder::HasCollapsed(const Period& period) {
  if (period.ended() == 0) return false;
  const auto late = static_cast<double>(period.late);
  const double in_time = static_cast<double>(period.ended()) - late;
  if (late > kMost * (late + in_time) &&
      in_time < kFew * GoodputToExpect(period) * period.length.count()) {
    collapse_ = {collapse_.periods + 1, collapse_.calls + period.late};
  } else {
    collapse_ = {};
  }
  return collapse_.periods >= kPeriodsOfCollapse && collapse_.calls >= 3 * Surge::kEnoughCalls;
}

// A method that starts into overload has never shown what it can do. Any should serve a few calls.
double LimitFinder::GoodputToExpect(const Period& period) const {
  const double rate = static_cast<double>(period.ended()) / period.length.count();
  return std::max(healthy_goodput_, kFew * rate);
}

void LimitFinder::Impose(double capacity) {
  limit_ = {.phase = Phase::kDraining,
            .calls = std::max(capacity * ShortLatency().count() / 2, 1.0),
            .capacity = capacity};
}

// The limit.

void LimitFinder::Steer(const Period& period) {
  // No call comes in the rest of a period that is longer than usual.
  limit_->calm = (period.refused || period.shed ? Seconds(-kPeriod) : limit_->calm) + period.length;
  const Seconds long_enough = options_.persistence + Target();
  // Calls that neither end nor are nearly due are slow, and nothing shows that they queue.
  const bool only_slow = silence_ > long_enough && silent_timeout_ > 4 * silence_;
  const bool revived = limit_->hung && period.latencies.total() > period.late;
  if (limit_->calm > long_enough || only_slow || revived) {
    limit_.reset();
    surge_ = {};
    collapse_ = {};
    OpenRound();
  } else if (limit_->phase == Phase::kDraining) {
    Drain();
  } else if (limit_->unsettled > 0) {
    limit_->unsettled -= static_cast<double>(period.ended());
    OpenRound();
  } else if (CloseRound(Target())) {
    limit_->phase == Phase::kMeasuring ? Measure() : Hold();
  }
}

void LimitFinder::Drain() {
  const auto pile = static_cast<double>(open_.in_flight);
  const auto ended = static_cast<double>(open_.ended());
  const double expected = limit_->capacity * open_.length.count();
  if (pile <= 2 * limit_->calls) {
    limit_->phase = Phase::kMeasuring;
    limit_->unsettled = pile;
  } else if (expected < Surge::kEnoughCalls || open_.length < surge_.round_length()) {
    return;
  } else if (ended < kFew * expected) {
    // The queue is gone, and the calls that are left are long ones, which will not make room.
    limit_ = {.calls = pile + limit_->calls, .capacity = limit_->capacity};
  }
  OpenRound();
}

void LimitFinder::Measure() {
  if (mostly_late_) return MoveTo(limit_->calls / 2);
  const bool follows = round_.latency < 0.75 * std::exchange(limit_->own_latency, round_.latency);
  const bool busy = goodput_ > 0.75 * limit_->capacity;
  limit_->capacity = std::max(limit_->capacity, goodput_);
  if (round_.latency > ShortLatency() / 2 && (follows || busy)) {
    return MoveTo(CallsFor(round_.latency / 2));
  }
  limit_->phase = Phase::kHolding;
  MoveTo(std::max(CallsFor(Target()), limit_->capacity * Target().count()));
}

void LimitFinder::Hold() {
  limit_->capacity = goodput_;
  if (mostly_late_ || round_.latency > 1.5 * Target() ||
      ++limit_->rounds == kRoundsBetweenMeasurements) {
    limit_ = {.calls = limit_->calls, .capacity = goodput_};
    Measure();
  } else if (refused_ || round_.latency > Target()) {
    MoveTo(CallsFor(Target()));
  }
}

void LimitFinder::MoveTo(double calls) {
  limit_->calls = std::max({calls, limit_->calls / 2, 1.0});
  // Not all that are in flight, as some may never end.
  limit_->unsettled = std::min(round_.pile_after, 2 * round_.rate() * round_.latency.count());
}

double LimitFinder::CallsFor(Seconds latency) const {
  return limit_->calls + round_.rate() * (latency - round_.latency).count();
}

Seconds LimitFinder::ShortLatency() const {
  return std::min(options_.queueing_delay, timeout_ / 2);
}

// The queue takes at most half of the time that callers have to spare.
Seconds LimitFinder::Target() const {
  const Seconds own = limit_->phase == Phase::kHolding ? limit_->own_latency : Seconds();
  return std::min(std::max(2 * own, ShortLatency()), own / 2 + timeout_ / 2);
}

// Rounds.

bool LimitFinder::CloseRound(Seconds at_least) {
  if (open_.latencies.total() < Surge::kEnoughCalls || open_.length < at_least) return false;
  round_ = {.length = open_.length,
            .pile_before = static_cast<double>(in_flight_at_opening_),
            .pile_after = static_cast<double>(open_.in_flight),
            .pile = static_cast<double>(in_flight_at_opening_ + open_.in_flight) / 2,
            .ended = static_cast<double>(open_.ended()),
            .latency = open_.latencies.Median(),
            .wave = open_.length > 4 * kPeriod && most_ended_ >= Surge::kEnoughCalls &&
                    2 * most_ended_ > open_.ended()};
  const double late_share = static_cast<double>(open_.late) / round_.ended;
  goodput_ = round_.rate() * (1 - late_share);
  if (late_share < kFew) healthy_goodput_ = goodput_;
  mostly_late_ = late_share > kMost;
  refused_ = open_.refused;
  shed_ = open_.shed;
  if (open_.timeout != Seconds()) timeout_ = open_.timeout;
  OpenRound();
  return true;
}

void LimitFinder::OpenRound() {
  in_flight_at_opening_ = open_.in_flight;
  most_ended_ = 0;
  open_ = {.in_flight = open_.in_flight};
}

}  // namespace flare::internal
