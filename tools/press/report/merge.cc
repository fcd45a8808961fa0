#include "tools/press/report/merge.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "tools/press/report/result.h"

namespace flare::press {
namespace {

// Runs that share less of their time than this did not load the server together.
constexpr double kLeastOverlap = 0.9;

double StartOf(const Host& host, const Result& part) {
  return host.has_start_unix_s() ? host.start_unix_s() : part.start_unix_s();
}

bool HaveTheSameStages(const Settings& a, const Settings& b) {
  return std::ranges::equal(a.stages(), b.stages(), {}, &Stage::duration_s, &Stage::duration_s);
}

Status CheckMergeable(const std::vector<Result>& parts) {
  if (parts.empty()) return Refusal("there are no results to merge");
  std::set<std::tuple<std::string, uint32_t, double>> runs;
  for (const Result& part : parts) {
    if (part.has_search() || part.sweeps_size() > 0) {
      return Refusal("only plain runs can be merged, not a search or a sweep");
    }
    if (part.has_lag_histogram() != parts[0].has_lag_histogram()) {
      return Refusal(
          "an open loop and a closed one cannot be merged: their latencies differ in meaning");
    }
    if (!HaveTheSameStages(part.settings(), parts[0].settings())) {
      return Refusal("runs can be merged only if their stages are equally long");
    }
    for (const Host& host : part.hosts()) {
      if (!runs.emplace(host.name(), host.pid(), StartOf(host, part)).second) {
        return Refusal("the run of process {} on {} was given twice", host.pid(), host.name());
      }
    }
  }
  return {};
}

void AddHistogram(const SavedHistogram& part, SavedHistogram& sum) {
  Histogram histogram = Restore(sum);
  histogram.Add(Restore(part));
  sum = Save(histogram);
}

void AddStreams(const Streams& part, Streams& sum) {
  sum.set_sent(sum.sent() + part.sent());
  sum.set_received(sum.received() + part.received());
  AddHistogram(part.first_histogram(), *sum.mutable_first_histogram());
  AddHistogram(part.gap_histogram(), *sum.mutable_gap_histogram());
}

void AddBooks(const Result& part, Result& sum) {
  sum.set_ok(sum.ok() + part.ok());
  sum.set_failed(sum.failed() + part.failed());
  sum.set_unfinished(sum.unfinished() + part.unfinished());
  sum.set_ended_in_window(sum.ended_in_window() + part.ended_in_window());
  if (part.has_held()) sum.set_held(sum.held() + part.held());
  if (part.has_resent()) sum.set_resent(sum.resent() + part.resent());
  if (part.has_hung()) sum.set_hung(sum.hung() + part.hung());
  if (part.has_streams()) AddStreams(part.streams(), *sum.mutable_streams());
  if (part.interrupted()) sum.set_interrupted(true);
  for (const Failure& failure : part.failures()) {
    auto& known = *sum.mutable_failures();
    const auto same = std::find_if(known.begin(), known.end(), [&](const Failure& other) {
      return other.cause() == failure.cause();
    });
    if (same == known.end()) {
      *sum.add_failures() = failure;
    } else {
      same->set_count(same->count() + failure.count());
    }
  }
  AddHistogram(part.latency_histogram(), *sum.mutable_latency_histogram());
  if (part.has_lag_histogram()) {
    AddHistogram(part.service_histogram(), *sum.mutable_service_histogram());
    AddHistogram(part.lag_histogram(), *sum.mutable_lag_histogram());
  }
}

// The share is that of the busiest press. Parts may have watched the same server, so its usage is
// not added either.
void AddUsage(const Result& part, Result& sum) {
  const double cpu_s = sum.press().cpu_s() + part.press().cpu_s();
  if (part.press().cpu_percent() >= sum.press().cpu_percent()) *sum.mutable_press() = part.press();
  sum.mutable_press()->set_cpu_s(cpu_s);
  if (!part.has_server()) {
    if (part.has_why_no_metrics()) sum.set_why_no_metrics(part.why_no_metrics());
    return;
  }
  if (part.has_server_calls() &&
      (!sum.has_server_calls() || part.server().cpu_percent() >= sum.server().cpu_percent())) {
    *sum.mutable_server_calls() = part.server_calls();
  }
  const double memory = std::max(sum.server().memory_bytes(), part.server().memory_bytes());
  if (part.server().cpu_percent() >= sum.server().cpu_percent()) {
    *sum.mutable_server() = part.server();
  }
  sum.mutable_server()->set_memory_bytes(memory);
}

void AddSettings(const Settings& part, Settings& sum) {
  sum.set_rate(sum.rate() + part.rate());
  sum.set_max_pending(sum.max_pending() + part.max_pending());
  if (sum.has_connections()) sum.set_connections(sum.connections() + part.connections());
  if (sum.seed() != part.seed()) sum.clear_seed();
  for (int i = 0; i < sum.stages_size(); ++i) {
    Stage& stage = *sum.mutable_stages(i);
    stage.set_from_rate(stage.from_rate() + part.stages(i).from_rate());
    stage.set_to_rate(stage.to_rate() + part.stages(i).to_rate());
  }
}

void AddSecond(const Second& part, Second& sum) {
  sum.set_ok(sum.ok() + part.ok());
  sum.set_failed(sum.failed() + part.failed());
  sum.set_qps(sum.qps() + part.qps());
  if (part.has_messages()) sum.set_messages(sum.messages() + part.messages());
  if (part.has_press_cpu_percent()) {
    sum.set_press_cpu_percent(std::max(sum.press_cpu_percent(), part.press_cpu_percent()));
  }
  if (part.has_server_cpu_percent()) {
    sum.set_server_cpu_percent(std::max(sum.server_cpu_percent(), part.server_cpu_percent()));
  }
  if (!part.has_max_us()) return;
  sum.set_p50_us(std::max(sum.p50_us(), part.p50_us()));
  sum.set_p99_us(std::max(sum.p99_us(), part.p99_us()));
  sum.set_max_us(std::max(sum.max_us(), part.max_us()));
  if (!part.has_avg_us()) return;
  sum.set_avg_us(std::max(sum.avg_us(), part.avg_us()));
  sum.set_p90_us(std::max(sum.p90_us(), part.p90_us()));
  sum.set_p999_us(std::max(sum.p999_us(), part.p999_us()));
}

// Series on one time line, each shifted by whole seconds.
class TimeLine {
 public:
  void Add(const Result& part, double offset_s) {
    double slot = std::round(offset_s);
    for (const Second& second : part.series()) AddSecond(second, seconds_[++slot]);
  }

  void WriteTo(Result& sum) const {
    for (const auto& [end_s, second] : seconds_) (*sum.add_series() = second).set_end_s(end_s);
  }

 private:
  std::map<double, Second> seconds_;
};

void MergeTimes(const std::vector<Result>& parts, Result& sum) {
  sum.set_start_unix_s(std::ranges::min(parts, {}, &Result::start_unix_s).start_unix_s());
  double all_began_s = 0;
  double first_ended_s = HUGE_VAL;
  TimeLine line;
  for (const Result& part : parts) {
    const double offset_s = part.start_unix_s() - sum.start_unix_s();
    sum.set_elapsed_s(std::max(sum.elapsed_s(), offset_s + part.elapsed_s()));
    sum.set_window_s(std::max(sum.window_s(), offset_s + part.window_s()));
    all_began_s = std::max(all_began_s, offset_s);
    first_ended_s = std::min(first_ended_s, offset_s + part.window_s());
    line.Add(part, offset_s);
  }
  line.WriteTo(sum);
  const double overlap_s = std::max(first_ended_s - all_began_s, 0.0);
  if (overlap_s < kLeastOverlap * sum.window_s()) {
    sum.add_warnings(fmt::format(
        "the runs pressed together for only {:.1f} s of {:.1f} s: give them the same --start_at "
        "and --duration_s",
        overlap_s, sum.window_s()));
  }
}

// After MergeTimes.
void MergeMethods(const std::vector<Result>& parts, Result& sum) {
  std::vector<std::string> names;
  for (const Result& part : parts) {
    if (MethodsOf(part).empty()) return;
    for (const std::string& name : MethodNames(part)) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  if (names.size() == 1) return sum.set_name(names[0]);
  for (const std::string& name : names) {
    Result& method = *sum.add_methods();
    method.set_name(name);
    method.set_window_s(sum.window_s());
    method.set_elapsed_s(sum.elapsed_s());
    TimeLine line;
    for (const Result& part : parts) {
      for (const Result* own : MethodsOf(part)) {
        if (own->name() != name) continue;
        AddBooks(*own, method);
        line.Add(*own, part.start_unix_s() - sum.start_unix_s());
      }
    }
    line.WriteTo(method);
  }
}

// It has recovered when it has for every part.
void AddStage(const Result& part, Result& sum) {
  AddBooks(part, sum);
  sum.set_window_s(std::max(sum.window_s(), part.window_s()));
  sum.set_elapsed_s(std::max(sum.elapsed_s(), part.elapsed_s()));
  const auto length = [](const Result& stage) {
    if (!stage.has_recovery()) return -1.0;
    return stage.recovery().has_after_s() ? stage.recovery().after_s() : HUGE_VAL;
  };
  if (length(part) > length(sum)) *sum.mutable_recovery() = part.recovery();
}

void WarnOfDifferences(const std::vector<Result>& parts, Result& sum) {
  const auto differ = [&](auto setting) {
    return std::ranges::any_of(parts, [&](const Result& part) {
      return setting(part.settings()) != setting(sum.settings());
    });
  };
  if (differ([](const Settings& s) {
        return std::tuple(s.calls(), s.compression(), s.body_size(), s.attachment_size());
      })) {
    sum.add_warnings("the runs did not all make the same calls");
  }
  if (differ([](const Settings& s) { return s.server_addr(); })) {
    sum.add_warnings(
        "the runs did not all press the same address; the server's figures are the busiest one's");
  }
  if (sum.has_server() && sum.has_why_no_metrics()) {
    sum.add_warnings(
        fmt::format("not every run could measure its server: {}", sum.why_no_metrics()));
  }
}

}  // namespace

Expected<Result> Merge(const std::vector<Result>& parts) {
  if (Status status = CheckMergeable(parts); !status.ok()) return status;
  Result sum;
  *sum.mutable_settings() = parts[0].settings();
  while (sum.stages_size() < parts[0].stages_size()) sum.add_stages();
  for (const Result& part : parts) {
    AddBooks(part, sum);
    for (int i = 0; i < part.stages_size(); ++i) AddStage(part.stages(i), *sum.mutable_stages(i));
    AddUsage(part, sum);
    if (&part != parts.data()) AddSettings(part.settings(), *sum.mutable_settings());
    for (const Host& host : part.hosts()) {
      (*sum.add_hosts() = host).set_start_unix_s(StartOf(host, part));
    }
  }
  WarnOfDifferences(parts, sum);
  MergeTimes(parts, sum);
  MergeMethods(parts, sum);
  Conclude(sum);
  return sum;
}

}  // namespace flare::press
