#include "flare/admin/internal/inspect/history.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <deque>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "flare/fiber/internal/sched/callable_profile.h"

namespace flare::internal {
namespace {

using Side = CallMetrics::Side;
using Key = std::pair<Side, std::string_view>;

double InSeconds(Duration time) { return std::chrono::duration<double>(time).count(); }

double LowerBound(size_t bucket) { return bucket == 0 ? 0 : kLatencyBounds[bucket - 1]; }

double UpperBound(size_t bucket) {
  return bucket < kLatencyBounds.size() ? kLatencyBounds[bucket]
                                        : std::numeric_limits<double>::infinity();
}

CallSummary SinceStart(const CallMetrics::Totals& totals) {
  CallSummary sum{.latency_s = totals.latency.sum, .queue_wait_s = totals.queue_wait.sum};
  std::ranges::copy(totals.latency.counts, sum.latency_counts.begin());
  for (const auto& [status, calls] : totals.by_status) sum.failed += status == "ok" ? 0 : calls;
  return sum;
}

// The figures are read while calls end, so one may count a call that another does not yet. The
// buckets decide.
CallSummary Difference(const CallSummary& before, const CallSummary& after, Duration longest) {
  CallSummary step{.latency_s = after.latency_s - before.latency_s,
                   .queue_wait_s = after.queue_wait_s - before.queue_wait_s};
  for (size_t bucket = 0; bucket < step.latency_counts.size(); ++bucket) {
    const uint64_t calls = after.latency_counts[bucket] - before.latency_counts[bucket];
    if (calls == 0) continue;
    step.latency_counts[bucket] = calls;
    step.calls += calls;
    step.longest_s = std::clamp(InSeconds(longest), LowerBound(bucket), UpperBound(bucket));
  }
  step.failed = std::min(after.failed - before.failed, step.calls);
  return step;
}

class Record {
 public:
  static Record& Get() {
    static auto& record = *new Record;
    return record;
  }

  // Each server has a timer, and whichever comes first takes the step.
  void Advance() {
    const std::lock_guard lock(mutex_);
    const SteadyTime now = ReadSteadyClock();
    if (now - read_at_ < Duration(CallHistory::kStep) * 3 / 4) return;
    Step step{.seconds = InSeconds(now - std::exchange(read_at_, now)), .methods = {}};
    for (const Side side : {Side::kServer, Side::kClient}) {
      for (const CallMetrics::Totals& totals : CallMetrics::ReadAll(side)) {
        const Key key(side, totals.method);
        const CallSummary after = SinceStart(totals);
        const CallSummary calls = Difference(std::exchange(totals_[key], after), after,
                                             CallMetrics::Of(side, totals.method).TakeLongest());
        if (calls.calls != 0) step.methods.emplace(key, calls);
      }
    }
    steps_.push_back(std::move(step));
    if (std::ssize(steps_) > CallHistory::kLength / CallHistory::kStep) steps_.pop_front();
  }

  std::vector<CallSummary> Last(Duration time, const Key& key) {
    std::vector<CallSummary> found;
    const std::lock_guard lock(mutex_);
    const auto count = std::min<ptrdiff_t>(time / CallHistory::kStep, std::ssize(steps_));
    for (auto step = steps_.end() - count; step != steps_.end(); ++step) {
      const auto calls = step->methods.find(key);
      found.push_back(calls == step->methods.end() ? CallSummary() : calls->second);
      found.back().seconds = step->seconds;
    }
    return found;
  }

 private:
  struct Step {
    double seconds;
    std::map<Key, CallSummary> methods;  // Those that had calls.
  };

  std::mutex mutex_;
  SteadyTime read_at_ = ReadSteadyClock();
  std::map<Key, CallSummary> totals_;
  std::deque<Step> steps_;
};

}  // namespace

void CallSummary::Add(const CallSummary& other) {
  seconds += other.seconds;
  calls += other.calls;
  failed += other.failed;
  latency_s += other.latency_s;
  queue_wait_s += other.queue_wait_s;
  longest_s = std::max(longest_s, other.longest_s);
  for (size_t i = 0; i < latency_counts.size(); ++i) latency_counts[i] += other.latency_counts[i];
}

// It takes a bucket's calls to be spread evenly, the last at the bucket's end or the longest time.
double CallSummary::Percentile(double share) const {
  double rank = std::ceil(share * static_cast<double>(calls));
  for (size_t bucket = 0; calls != 0 && bucket < latency_counts.size(); ++bucket) {
    const auto here = static_cast<double>(latency_counts[bucket]);
    if (rank <= here) {
      return std::lerp(LowerBound(bucket), std::min(UpperBound(bucket), longest_s), rank / here);
    }
    rank -= here;
  }
  return 0;
}

CallHistory::CallHistory()
    : timer_(fiber::SetTimer(kStep, Essential([&record = Record::Get()] { record.Advance(); }))) {}

CallHistory::~CallHistory() { fiber::KillTimer(timer_); }

std::vector<CallSummary> CallHistory::Steps(Side side, std::string_view method) {
  return Record::Get().Last(kLength, {side, method});
}

CallSummary CallHistory::LastMinute(Side side, std::string_view method) {
  CallSummary sum;
  for (const CallSummary& step : Record::Get().Last(std::chrono::minutes(1), {side, method})) {
    sum.Add(step);
  }
  return sum;
}

}  // namespace flare::internal
