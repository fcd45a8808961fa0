#include "tools/press/load/stages.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "tools/press/report/result.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

constexpr int kMaxStages = 100;  // Each has a histogram, and a row in the report.
constexpr double kSliceS = std::chrono::duration<double>(Slice::kLength).count();
constexpr int64_t kNormalSlices = 10;
constexpr double kMostNormalErrorPercent = 50;  // However the server did before the spike.

std::optional<double> ParseRate(std::string_view text) {
  if (text.ends_with("/s")) text.remove_suffix(2);
  const std::optional<double> rate = ParseNumber(text);
  return rate <= kMaxRate ? rate : std::nullopt;
}

Status AddStages(const std::string_view text, Settings& settings) {
  std::string_view rest = text;
  const double length_s = ParseMicros(internal::TakeUntil(&rest, '@')).value_or(0) / 1e6;
  const bool has_steps = rest.find('x') != rest.npos;
  const std::string_view range = internal::TakeUntil(&rest, 'x');
  const int64_t steps = has_steps ? ParseInteger(Trim(rest)).value_or(0) : 1;
  const size_t dots = range.find("..");
  const std::optional<double> from = ParseRate(range.substr(0, dots));
  const std::optional<double> to = dots == range.npos ? from : ParseRate(range.substr(dots + 2));
  if (length_s < kSliceS || !from || !to || (has_steps && (steps < 2 || dots == range.npos))) {
    return Refusal(
        "--stages: cannot read \"{}\"; write 10s@500, a ramp as 10s@100..500, or five steps as "
        "10s@100..500x5, each for at least 100ms",
        text);
  }
  if (steps > kMaxStages - settings.stages_size()) {
    return Refusal("--stages: there may be at most {}", kMaxStages);
  }
  for (int64_t step = 0; step < steps; ++step) {
    Stage& stage = *settings.add_stages();
    const double share = has_steps ? static_cast<double>(step) / static_cast<double>(steps - 1) : 0;
    stage.set_duration_s(length_s);
    stage.set_from_rate(std::lerp(*from, *to, share));
    stage.set_to_rate(has_steps ? stage.from_rate() : *to);
  }
  return {};
}

bool IsSteady(const Stage& stage) {
  return stage.from_rate() == stage.to_rate() && stage.from_rate() > 0;
}

// The steady stage from which the load rose, if stage `after` follows a spike. One that follows a
// spike itself holds that one's aftermath, so the stage before both is taken.
std::optional<int> StageBeforeSpike(const Settings& settings, int after) {
  std::optional<int> before;
  double least_peak = HUGE_VAL;
  for (int i = after - 1; i > 0 && IsSteady(settings.stages(after)); --i) {
    const Stage& within = settings.stages(i);
    least_peak = std::min(least_peak, std::max(within.from_rate(), within.to_rate()));
    if (least_peak <= settings.stages(after).from_rate()) break;
    const Stage& earlier = settings.stages(i - 1);
    if (IsSteady(earlier) && earlier.from_rate() < least_peak) before = i - 1;
  }
  return before ? StageBeforeSpike(settings, *before).value_or(*before) : before;
}

bool IsNormal(const Slice& slice, const Result& before) {
  const double usual_us = std::max(2 * before.latency_us().avg(), before.latency_us().p99());
  return slice.sum_ns / slice.calls / 1e3 <= usual_us &&
         100 * slice.errors / slice.calls <=
             std::min(ErrorPercent(before) + 1, kMostNormalErrorPercent);
}

// In seconds from `start_s`. Nothing if it is not normal by `end_s`.
std::optional<double> TimeToRecover(const std::map<int64_t, Slice>& slices, const Result& before,
                                    double start_s, double end_s) {
  const auto first = static_cast<int64_t>(std::ceil(start_s / kSliceS - 1e-6));
  const auto end = static_cast<int64_t>(std::floor(end_s / kSliceS + 1e-6));
  const int64_t needed = std::min(kNormalSlices, end - first);
  int64_t normal_from = first;
  bool seen = false;  // Slices without calls prove nothing.
  for (auto it = slices.lower_bound(first); it != slices.end() && it->first < end; ++it) {
    if (seen && it->first - normal_from >= needed) break;
    seen = IsNormal(it->second, before);
    if (!seen) normal_from = it->first + 1;
  }
  if (!seen || end - normal_from < needed) return std::nullopt;
  return static_cast<double>(normal_from - first) * kSliceS;
}

}  // namespace

Status ParseStages(std::string_view list, Settings& settings) {
  for (const std::string& text : ListItems(list)) {
    if (Status status = AddStages(text, settings); !status.ok()) return status;
  }
  double length_s = 0;
  double calls = 0;
  for (const Stage& stage : settings.stages()) {
    length_s += stage.duration_s();
    calls += stage.duration_s() * (stage.from_rate() + stage.to_rate()) / 2;
  }
  if (calls < 1) return Refusal("--stages: no call would be due");
  if (length_s > kLongestS) return Refusal("--stages: they last over {} s", FormatCount(kLongestS));
  settings.set_duration_s(length_s);
  settings.set_rate(calls / length_s);
  return {};
}

RateCurve::RateCurve(const Settings& settings) {
  const bool steady = settings.stages().empty();
  legs_.push_back({0, 0, steady ? settings.rate() : settings.stages(0).from_rate(), 0});
  if (steady) return;
  double start_ns = settings.warmup_s() * 1e9;
  for (const Stage& stage : settings.stages()) {
    const double slope = (stage.to_rate() - stage.from_rate()) / stage.duration_s();
    legs_.push_back({start_ns, CallsBy(start_ns), stage.from_rate(), slope});
    start_ns += stage.duration_s() * 1e9;
  }
  legs_.push_back({start_ns, CallsBy(start_ns), 0, 0});
}

double RateCurve::CallsBy(double ns) const {
  const Leg& leg = *(std::ranges::upper_bound(legs_, ns, {}, &Leg::start_ns) - 1);
  const double s = (ns - leg.start_ns) / 1e9;
  return leg.calls_before + s * (leg.rate + leg.slope * s / 2);
}

double RateCurve::NanosecondsOf(double calls) const {
  constexpr double kUnreachedNs = 3 * kLongestS * 1e9;
  const Leg& leg = *(std::ranges::upper_bound(legs_, calls, {}, &Leg::calls_before) - 1);
  if (leg.rate == 0 && leg.slope == 0) return kUnreachedNs;
  const double more = calls - leg.calls_before;
  if (more == 0) return leg.start_ns;
  // The mean of the rates at the leg's start and at that call. This form holds for no slope too.
  const double final_rate = std::sqrt(std::max(leg.rate * leg.rate + 2 * leg.slope * more, 0.0));
  return std::min(leg.start_ns + 1e9 * more / ((leg.rate + final_rate) / 2), kUnreachedNs);
}

void JudgeRecoveries(const std::map<int64_t, Slice>& slices, Result& result) {
  double start_s = 0;
  for (int i = 0; i < result.stages_size(); ++i) {
    Result& stage = *result.mutable_stages(i);
    const std::optional<int> before = StageBeforeSpike(result.settings(), i);
    const bool cut_short = stage.interrupted() && stage.window_s() < kNormalSlices * kSliceS;
    if (before && result.stages(*before).sent() > 0 && !cut_short) {
      Recovery& recovery = *stage.mutable_recovery();
      const double end_s = start_s + stage.window_s();
      if (const auto after_s = TimeToRecover(slices, result.stages(*before), start_s, end_s)) {
        recovery.set_after_s(*after_s);
      }
    }
    start_s += stage.window_s();
  }
}

}  // namespace flare::press
