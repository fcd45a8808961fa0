// No status code says whether an error is the server's fault or the request's. What does say so is
// whether the other servers, which get the same mix of requests, have as many. A server's first
// error begins a suspicion, and each further one compares it with its peers since then. As both
// sides cover the same time, errors that begin everywhere at once make no server stand out.
#include "flare/rpc/balancing/internal/health.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace flare::internal {
namespace {

// A suspicion lapses after this many of the server's calls, so that its past does not hide a
// change.
constexpr uint64_t kSuspicionCalls = 256;
constexpr uint64_t kMinErrors = 5;
constexpr double kMinExcessRate = 0.1;
// The logarithm of how much better two rates must explain the counts than one does. Servers that
// are alike reach it in under one suspicion of 100 million.
constexpr double kMinEvidence = 20;
// One that is ejected again within this time has not recovered, and its back-off goes on growing.
constexpr std::chrono::seconds kRelapse{30};

// A stream is counted at its first answer and its error at its end, so errors may lack their calls.
Tally Between(const Tally& before, const Tally& after) {
  const uint64_t errors = after.errors - before.errors;
  return {std::max(after.calls - before.calls, errors), errors};
}

double Rate(const Tally& tally) {
  return static_cast<double>(tally.errors) / static_cast<double>(tally.calls);
}

// Of these counts, at their own rate.
double LogLikelihood(const Tally& tally) {
  if (tally.errors == 0 || tally.errors == tally.calls) return 0;
  const double rate = Rate(tally);
  return static_cast<double>(tally.calls) *
         (rate * std::log(rate) + (1 - rate) * std::log1p(-rate));
}

}  // namespace

bool Comparison::IsOutlier() const {
  if (own.errors < kMinErrors || peers.calls == 0) return false;
  if (Rate(own) < Rate(peers) + kMinExcessRate) return false;
  const Tally pooled = {own.calls + peers.calls, own.errors + peers.errors};
  return LogLikelihood(own) + LogLikelihood(peers) - LogLikelihood(pooled) >= kMinEvidence;
}

void Health::Suspect(const Tally& own, const Tally& all) {
  if (suspected_ && Between(own_before_, own).calls < kSuspicionCalls) return;
  suspected_ = true;
  own_before_ = own;
  all_before_ = all;
}

Comparison Health::Compare(const Tally& own, const Tally& all) const {
  const auto others = [](const Tally& one, const Tally& sum) {
    return Tally{sum.calls - one.calls, sum.errors - one.errors};
  };
  return {Between(own_before_, own), Between(others(own_before_, all_before_), others(own, all))};
}

void Health::Eject(Cause cause, SteadyTime now) {
  const bool relapse =
      cause == Cause::kErrors && cause_ == Cause::kErrors && now - changed_at_ < kRelapse;
  if (!relapse) backoff_.Reset();
  cause_ = cause;
  changed_at_ = now;
  BeginProbe(now);
}

void Health::BeginProbe(SteadyTime now) {
  state_ = State::kEjected;
  trial_time_ = now + backoff_.Next();
}

bool Health::IsClearedBy(Verdict verdict, SteadyTime started) const {
  if (healthy() || started < changed_at_) return false;
  return verdict == Verdict::kServed || (verdict == Verdict::kRejected && cause_ == Cause::kGone);
}

void Health::Readmit(SteadyTime now) {
  state_ = State::kHealthy;
  suspected_ = false;
  changed_at_ = now;
}

}  // namespace flare::internal
