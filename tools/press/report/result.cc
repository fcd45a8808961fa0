#include "tools/press/report/result.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cmath>

#include "flare/base/logging.h"
#include "tools/press/input/file.h"
#include "tools/press/input/nesting.h"
#include "tools/press/text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

// Lag is worth a warning when it is more than a timer's jitter and a real part of the latency.
constexpr double kJitterUs = 500;
constexpr double kLagShare = 0.1;

Nanoseconds FromNanos(double ns) { return Nanoseconds(static_cast<int64_t>(ns)); }

void ConcludeStreams(double window_s, Streams& streams) {
  streams.set_sent_per_s(window_s > 0 ? streams.sent() / window_s : 0);
  streams.set_received_per_s(window_s > 0 ? streams.received() / window_s : 0);
  const Histogram first = Restore(streams.first_histogram());
  const Histogram gaps = Restore(streams.gap_histogram());
  if (first.count() > 0) *streams.mutable_first_us() = Summarize(first);
  if (gaps.count() > 0) *streams.mutable_gap_us() = Summarize(gaps);
}

void AddWarnings(Result& result) {
  if (result.press().cpu_percent() > kBusyPercent) {
    result.add_warnings(fmt::format(
        "press used {} of its CPUs, so it may be the bottleneck: give it more workers or machines",
        FormatPercent(result.press().cpu_percent())));
  }
  const double lag_us = result.lag_us().p99();
  if (lag_us <= std::max(kJitterUs, kLagShare * result.latency_us().p99())) return;
  if (result.held() >= result.sent() / 100) {
    result.add_warnings(fmt::format(
        "{} calls left late because {} were in flight, and their latency includes the wait: if "
        "the server could take more, raise --max_pending",
        FormatCount(result.held()), FormatCount(result.settings().max_pending())));
  } else {
    result.add_warnings(fmt::format(
        "press ran {} behind its plan at p99, and the latency includes that: give it CPUs of its "
        "own",
        FormatMicros(lag_us)));
  }
}

bool IsCount(double value) { return value >= 0 && value <= 0x1p53 && value == std::floor(value); }

bool IsDuration(double ns) {
  return IsCount(ns) && ns <= static_cast<double>(Histogram::kLongest.count());
}

bool IsWellFormed(const SavedHistogram& saved) {
  return saved.values_ns_size() == saved.counts_size() && IsDuration(saved.min_ns()) &&
         IsDuration(saved.max_ns()) && saved.min_ns() <= saved.max_ns() &&
         std::all_of(saved.values_ns().begin(), saved.values_ns().end(), IsDuration) &&
         std::all_of(saved.counts().begin(), saved.counts().end(),
                     [](double count) { return IsCount(count) && count > 0; });
}

// What is wrong with a result that has all of its fields, if anything.
std::string_view FindDamage(const Result& result) {
  if (!IsCount(result.ok()) || !IsCount(result.failed()) || !IsCount(result.unfinished()) ||
      result.sent() != result.ok() + result.failed() + result.unfinished()) {
    return "sent is not ok + failed + unfinished";
  }
  if (!IsWellFormed(result.latency_histogram()) || !IsWellFormed(result.service_histogram()) ||
      !IsWellFormed(result.lag_histogram()) || !IsWellFormed(result.streams().first_histogram()) ||
      !IsWellFormed(result.streams().gap_histogram())) {
    return "a histogram is malformed";
  }
  if (static_cast<double>(Restore(result.latency_histogram()).count()) != result.sent()) {
    return "the latency histogram does not hold every call sent";
  }
  const Search& search = result.search();
  if (search.has_limit() && search.evidence() >= static_cast<uint32_t>(search.steps_size())) {
    return "the search lacks a step";
  }
  for (const Sweep& sweep : result.sweeps()) {
    if (sweep.values_size() != sweep.steps_size()) return "a sweep lacks a step";
  }
  if (result.stages_size() != result.settings().stages_size()) return "a stage is missing";
  for (const auto* parts : {&result.methods(), &result.stages()}) {
    for (const Result& part : *parts) {
      if (const std::string_view damage = FindDamage(part); !damage.empty()) return damage;
    }
  }
  return {};
}

Status Parse(const std::string& json, google::protobuf::Message& message) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  const auto status = google::protobuf::util::JsonStringToMessage(json, &message, options);
  if (status.ok() && message.IsInitialized()) return {};
  const std::string reason = status.ok() ? "it lacks " + message.InitializationErrorString()
                                         : std::string(status.message());
  return Refusal("damaged, or not a result of press: {}",
                 Trim(reason.substr(0, reason.find('\n'))));
}

bool StepPassed(const Result& step) {
  return step.ok() > 0 && std::all_of(step.checks().begin(), step.checks().end(),
                                      [](const Check& check) { return check.passed(); });
}

}  // namespace

Latency Summarize(const Histogram& histogram) {
  Latency latency;
  latency.set_avg(std::round(histogram.mean_ns()) / 1e3);
  latency.set_p50(ToMicros(histogram.Percentile(50)));
  latency.set_p90(ToMicros(histogram.Percentile(90)));
  latency.set_p99(ToMicros(histogram.Percentile(99)));
  latency.set_p999(ToMicros(histogram.Percentile(99.9)));
  latency.set_p9999(ToMicros(histogram.Percentile(99.99)));
  latency.set_max(ToMicros(histogram.max()));
  return latency;
}

SavedHistogram Save(const Histogram& histogram) {
  SavedHistogram saved;
  saved.set_min_ns(static_cast<double>(histogram.min().count()));
  saved.set_max_ns(static_cast<double>(histogram.max().count()));
  saved.set_sum_ns(histogram.sum_ns());
  for (const Histogram::Bucket& bucket : histogram.Buckets()) {
    saved.add_values_ns(static_cast<double>(bucket.highest.count()));
    saved.add_counts(static_cast<double>(bucket.count));
  }
  return saved;
}

Histogram Restore(const SavedHistogram& saved) {
  std::vector<Histogram::Bucket> buckets;
  buckets.reserve(saved.counts_size());
  for (int i = 0; i < saved.counts_size(); ++i) {
    buckets.push_back({FromNanos(saved.values_ns(i)), static_cast<uint64_t>(saved.counts(i))});
  }
  return {buckets, FromNanos(saved.min_ns()), FromNanos(saved.max_ns()), saved.sum_ns()};
}

void Conclude(Result& result) {
  result.set_format_version(kFormatVersion);
  result.set_sent(result.ok() + result.failed() + result.unfinished());
  result.set_qps(result.elapsed_s() > 0 ? result.ok() / result.elapsed_s() : 0);
  *result.mutable_latency_us() = Summarize(Restore(result.latency_histogram()));
  if (result.has_streams()) ConcludeStreams(result.window_s(), *result.mutable_streams());
  for (Result& method : *result.mutable_methods()) Conclude(method);
  for (Result& stage : *result.mutable_stages()) Conclude(stage);
  if (result.has_lag_histogram()) {
    *result.mutable_service_us() = Summarize(Restore(result.service_histogram()));
    *result.mutable_lag_us() = Summarize(Restore(result.lag_histogram()));
  }
  std::stable_sort(result.mutable_failures()->pointer_begin(),
                   result.mutable_failures()->pointer_end(),
                   [](const Failure* a, const Failure* b) { return a->count() > b->count(); });
  AddWarnings(result);
}

Result Abridged(Result result) {
  result.clear_hosts();
  result.clear_series();
  result.clear_latency_histogram();
  result.clear_service_histogram();
  result.clear_lag_histogram();
  if (result.has_streams()) {
    result.mutable_streams()->clear_first_histogram();
    result.mutable_streams()->clear_gap_histogram();
  }
  for (Result& method : *result.mutable_methods()) method = Abridged(std::move(method));
  return {result};  // A copy, because clearing a field keeps its memory.
}

double ErrorPercent(const Result& result) {
  // Calls that Ctrl-C cut short were not given their time. An open loop's older ones were.
  const Settings& settings = result.settings();
  const double recent =
      settings.rate() > 0 ? settings.rate() * settings.timeout_ms() / 1000 : result.unfinished();
  const double excused = result.interrupted() ? std::min(recent, result.unfinished()) : 0;
  const double errors = result.failed() + result.unfinished() - excused;
  return result.sent() > 0 ? 100 * errors / result.sent() : 0;
}

bool Passed(const Result& result) {
  if (result.has_search()) return result.search().has_capacity();
  for (const Sweep& sweep : result.sweeps()) {
    if (!std::all_of(sweep.steps().begin(), sweep.steps().end(), StepPassed)) return false;
  }
  return StepPassed(result);
}

std::optional<double> CpuPerCallUs(const Result& result, const Usage& usage) {
  if (result.ended_in_window() == 0 || !usage.has_cpu_s()) return std::nullopt;
  return 1e6 * usage.cpu_s() / result.ended_in_window();
}

std::vector<const Result*> MethodsOf(const Result& result) {
  if (result.has_name()) return {&result};
  return {result.methods().pointer_begin(), result.methods().pointer_end()};
}

std::vector<std::string> MethodNames(const Result& result) {
  std::vector<std::string> names;
  for (const Result* method : MethodsOf(result)) names.push_back(method->name());
  return names;
}

std::string ToJson(const Result& result) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string json;
  const bool printed = google::protobuf::util::MessageToJsonString(result, &json, options).ok();
  FLARE_CHECK(printed);
  return json;
}

Expected<Result> FromJson(std::string_view json) {
  const auto length = MeasureJsonValue(Trim(json));
  if (!length) return Refusal("damaged, or not a result of press: {}", length.error().message());
  const std::string text(json);
  Versioned versioned;
  if (Status status = Parse(text, versioned); !status.ok()) return status;
  if (versioned.format_version() == 0) return Refusal("not a result of press: no format_version");
  if (versioned.format_version() > kFormatVersion) {
    return Refusal("format_version {} is newer than this press, which reads up to {}",
                   versioned.format_version(), kFormatVersion);
  }
  Result result;
  if (Status status = Parse(text, result); !status.ok()) return status;
  if (const std::string_view damage = FindDamage(result); !damage.empty()) {
    return Refusal("damaged: {}", damage);
  }
  return result;
}

Expected<Result> LoadResult(const std::string& path) {
  const auto json = ReadTextFile(path);
  if (!json) return json.error();
  auto result = FromJson(*json);
  if (!result) return Refusal("{}: {}", path, result.error().message());
  return result;
}

}  // namespace flare::press
