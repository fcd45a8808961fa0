#include "flare/fiber/internal/monitor/thread_policy.h"

#include <algorithm>
#include <chrono>
#include <climits>
#include <cmath>
#include <utility>

namespace flare::internal {
namespace {

// A sample of a few stints is mostly noise, so samples are averaged over this long.
constexpr std::chrono::milliseconds kAveragingTime{50};
// One spare thread in so many is for methods that hold none.
constexpr int kSparesPerReserved = 8;
// Short calls must be able to pass long ones, but all calls are late if too many share the CPUs.
constexpr int kMaxLongComputationsPerCpu = 4;

int WithHeadroom(double asleep) {
  return static_cast<int>(std::lround(asleep + 3 * std::sqrt(asleep)));
}

int Reserve(const ThreadPolicy::Capacity& capacity) {
  return (capacity.max_threads - capacity.min_threads) / kSparesPerReserved;
}

}  // namespace

void ThreadPolicy::Peak::Note(double value, int64_t period) {
  if (period != period_) {
    previous_ = period == period_ + 1 ? current_ : 0;
    current_ = 0;
    period_ = period;
  }
  current_ = std::max(current_, value);
}

double ThreadPolicy::History::EstimateAsleep(double kept) {
  sampled_ns = kept * sampled_ns + static_cast<double>(now.sampled.count());
  sampled_asleep_ns = kept * sampled_asleep_ns + static_cast<double>(now.sampled_asleep.count());
  const double estimate = now.asleep + now.brief * sampled_asleep_ns / std::max(sampled_ns, 1.0);
  return WithHeadroom(estimate) > 0 ? estimate : 0;
}

void ThreadPolicy::Observe(SteadyTime now, Census census) {
  const std::chrono::duration<double> elapsed = now - std::exchange(observed_at_, now);
  const double kept = std::exp(-elapsed / kAveragingTime);
  const int64_t period = now.time_since_epoch() / kMemory;
  for (const auto& entry : census) methods_.try_emplace(entry.first);

  group_.now = {};
  double all_asleep = 0;
  for (auto& [owner, method] : methods_) {
    method.now = census[owner];
    const double asleep = method.EstimateAsleep(kept);
    method.asleep.Note(asleep, period);
    method.computing.Note(method.now.computing, period);
    all_asleep += asleep;
    group_.now.asleep += method.now.asleep;
    group_.now.computing += method.now.computing;
  }
  std::erase_if(methods_, [](const auto& method) { return method.second.empty(); });
  group_.asleep.Note(all_asleep, period);
  group_.computing.Note(group_.now.computing, period);
}

int ThreadPolicy::Threads(const Capacity& capacity) const {
  const int wanted = capacity.cpus + static_cast<int>(group_.computing.value()) +
                     WithHeadroom(group_.asleep.value());
  // The reserve only replaces threads, or one burst of a method that is about to hang could have
  // it.
  const int allowed =
      std::max(capacity.max_threads - Reserve(capacity), group_.now.held() + capacity.cpus);
  return std::max(capacity.min_threads, std::min({wanted, allowed, capacity.max_threads}));
}

std::map<TaskProfile*, ThreadPolicy::Limit> ThreadPolicy::Limits(const Capacity& capacity) const {
  const auto computing_methods = std::ranges::count_if(
      methods_, [](const auto& method) { return method.second.computing.value() > 0; });
  const int reserve = Reserve(capacity);
  std::map<TaskProfile*, Limit> limits;
  for (const auto& [owner, method] : methods_) {
    Limit limit{INT_MAX, INT_MAX};
    // Sleepers may all be awake for a moment, as after a notify_all, and still keep their threads.
    if (method.now.held() + method.now.woken > 0) {
      const int left = capacity.max_threads - reserve - (group_.now.held() - method.now.held());
      // Up to the planned threads it is never worse off than in a group without spare ones.
      const int beyond_plan = std::max(left - capacity.min_threads, 0);
      const int for_others = (beyond_plan + kHeldPerThreadLeft) / (kHeldPerThreadLeft + 1);
      limit = {std::max(left - for_others, 1), std::max(left + reserve / 2, 1)};
    }
    if (method.computing.value() > 0) {
      const int most = LimitForCpus(method, capacity.cpus, static_cast<int>(computing_methods));
      limit = {std::min(limit.threads, most), std::min(limit.threads_for_leaders, most)};
    }
    if (limit.threads != INT_MAX) limits.emplace(owner, limit);
  }
  return limits;
}

int ThreadPolicy::LimitForCpus(const History& method, int cpus, int computing_methods) const {
  const int unused = cpus - (group_.now.computing - method.now.computing);
  const int share = std::max({cpus / computing_methods, unused, 1});
  const int computing =
      std::clamp(method.now.computing_long, share, kMaxLongComputationsPerCpu * share);
  return computing + 1 + WithHeadroom(method.asleep.value());
}

}  // namespace flare::internal
