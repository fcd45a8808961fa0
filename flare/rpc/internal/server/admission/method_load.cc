#include "flare/rpc/internal/server/admission/method_load.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>

namespace flare::internal {
namespace {

// Calls that stay for longer than this may be there for good. Nothing tells a long poll from a
// call that hangs, so both must leave room for other methods.
constexpr std::chrono::milliseconds kLongStay{200};

// Three quarters of what the other methods leave.
size_t ShareOf(const Quota& quota, size_t held) {
  const size_t room = std::min(quota.left() + held, quota.limit());
  return room - room / 4;
}

uint32_t Drain(std::atomic<uint32_t>& counter) {
  if (counter.load(std::memory_order_relaxed) == 0) return 0;
  return counter.exchange(0, std::memory_order_relaxed);
}

}  // namespace

MethodLoad::MethodLoad(size_t groups)
    : ongoing_(kNoLimit, groups),
      calls_(groups),
      bytes_(groups),
      groups_(groups),
      last_review_(ReadSteadyClock()) {
  next_review_ = last_review_ + LimitFinder::kPeriod;
}

void MethodLoad::SetRules(const Rules& rules) {
  ongoing_.SetLimit(rules.max_ongoing == 0 ? kNoLimit : std::min(rules.max_ongoing, kNoLimit));
  capped_ = rules.max_ongoing != 0;
  max_queueing_delay_ = rules.max_queueing_delay;
  prompt_ = rules.prompt;
  automatic_ = rules.automatic.has_value();
  const SpinGuard guard(reviewing_);
  if (!rules.automatic) {
    finder_.reset();
  } else if (!finder_ || finder_->options() != *rules.automatic) {
    finder_.emplace(*rules.automatic);
  }
}

void MethodLoad::Review(SteadyTime now, Seconds timeout, const Quota& all_calls,
                        const Quota& all_bytes) {
  const std::unique_lock lock(reviewing_, std::try_to_lock);
  if (!lock || !ReviewIsDue(now)) return;
  next_review_.store(now + LimitFinder::kPeriod, std::memory_order_relaxed);
  LimitFinder::Period period = Collect();
  period.length = now - std::exchange(last_review_, now);
  period.timeout = timeout;

  if (finder_) finder_->Observe(period);
  const std::optional<size_t> found = finder_ ? finder_->limit() : std::nullopt;
  overloaded_.store(found.has_value(), std::memory_order_relaxed);
  const bool slow = IsSlow(period);
  calls_.SetLimit(std::min(found.value_or(Allowance::kNone),
                           slow ? ShareOf(all_calls, period.in_flight) : Allowance::kNone));
  bytes_.SetLimit(slow ? ShareOf(all_bytes, bytes_.held()) : Allowance::kNone);
}

LimitFinder::Period MethodLoad::Collect() {
  LimitFinder::Period period{.in_flight = calls_.held()};
  for (Group& group : groups_) {
    period.refused |= group.refused.exchange(false, std::memory_order_relaxed);
    period.shed |= group.shed.exchange(false, std::memory_order_relaxed);
    period.late += Drain(group.late);
    period.ignored += Drain(group.ignored);
    for (size_t bucket = 0; bucket < LatencyTally::kBuckets; ++bucket) {
      period.latencies.Add(bucket, Drain(group.latencies[bucket]));
    }
  }
  return period;
}

// By Little's law, calls stay for as long as it takes to end as many as are in flight.
bool MethodLoad::IsSlow(const LimitFinder::Period& period) {
  const bool slow = period.length * period.in_flight > Seconds(kLongStay) * period.ended();
  slow_for_ = slow ? slow_for_ + period.length : Seconds();
  return slow_for_ >= kLongStay;
}

}  // namespace flare::internal
