#include "tools/press/options.h"

#include <fmt/ranges.h>
#include <gflags/gflags.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <initializer_list>
#include <random>

#include "flare/base/internal/text.h"
#include "flare/rpc/internal/call/compression.h"
#include "tools/press/command_line.h"
#include "tools/press/input/file.h"
#include "tools/press/input/http_requests.h"
#include "tools/press/load/stages.h"
#include "tools/press/load/sweep.h"
#include "tools/press/text.h"
#include "tools/press/units.h"

#define DEFINE_repeated(name)  \
  DEFINE_string(name, "", ""); \
  DEFINE_validator(name, flare::press::KeepValue)

// kHelp describes them.
DEFINE_string(server_addr, "flare://127.0.0.1:5567", "");
DEFINE_string(override_nslb, "", "");
DEFINE_uint32(timeout, 2000, "");
DEFINE_string(body, "", "");
DEFINE_string(body_file, "", "");
DEFINE_uint32(body_size, 16, "");
DEFINE_uint32(attachment_size, 0, "");
DEFINE_string(compression_algorithm, "none", "");
DEFINE_repeated(proto);
DEFINE_repeated(proto_path);
DEFINE_repeated(descriptor_set);
DEFINE_repeated(method);
DEFINE_repeated(request);
DEFINE_repeated(request_file);
DEFINE_uint32(stream_requests, flare::press::StreamPlan().requests, "");
DEFINE_uint32(stream_replies, 0, "");
DEFINE_uint32(stream_interval_ms, 0, "");
DEFINE_string(http_method, "", "");
DEFINE_repeated(header);
DEFINE_repeated(expect);
DEFINE_uint32(seed, 0, "");
DEFINE_uint32(max_pending, 10, "");
DEFINE_double(rate, 0, "");
DEFINE_string(stages, "", "");
DEFINE_string(arrivals, "even", "");
DEFINE_double(warmup_s, 1, "");
DEFINE_double(duration_s, 0, "");
DEFINE_double(start_at, 0, "");
DEFINE_repeated(limits);
DEFINE_string(server_pid, "", "");
DEFINE_string(server_metrics, "auto", "");
DEFINE_bool(search, false, "");
DEFINE_string(sweep, "", "");
DEFINE_string(json, "", "");
DEFINE_string(html, "", "");
DEFINE_string(hgrm, "", "");

namespace flare::press {

namespace {

constexpr uint32_t kOpenLoopMaxPending = 2000;  // At 1000/s, enough for the default timeout.
constexpr double kStepS = 3;
constexpr double kFirstSearchRate = 100;
constexpr double kLowestRate = 1e-3;

using FlagNames = std::initializer_list<const char*>;
constexpr FlagNames kStreamFlags = {"stream_requests", "stream_replies", "stream_interval_ms"};

Status RefuseAnyOf(FlagNames names, std::string_view when) {
  for (const char* name : names) {
    if (Given(name)) return Refusal("--{} does not apply {}", name, when);
  }
  return {};
}

bool AnyGiven(FlagNames names) { return !RefuseAnyOf(names, "").ok(); }

Status CheckRanges() {
  const struct {
    const char* flag;
    double value, lowest, highest;
  } ranges[] = {{"max_pending", 1.0 * FLAGS_max_pending, 1, kMaxPending},
                {"timeout", 1.0 * FLAGS_timeout, 1, UINT32_MAX},
                {"stream_requests", 1.0 * FLAGS_stream_requests, 1, UINT32_MAX},
                {"body_size", 1.0 * FLAGS_body_size, 0, kMaxPayloadBytes},
                {"attachment_size", 1.0 * FLAGS_attachment_size, 0, kMaxPayloadBytes},
                {"rate", FLAGS_rate == 0 ? kLowestRate : FLAGS_rate, kLowestRate, kMaxRate},
                {"warmup_s", FLAGS_warmup_s, 0, kLongestS},
                {"duration_s", FLAGS_duration_s, 0, kLongestS}};
  for (const auto& [flag, value, lowest, highest] : ranges) {
    if (value >= lowest && value <= highest) continue;
    return Refusal("--{} must be from {} to {}", flag, lowest, FormatCount(highest));
  }
  return {};
}

Status ReadQuestions(Options& options) {
  auto sweeps = ParseSweeps(FLAGS_sweep);
  if (!sweeps) return sweeps.error();
  options.sweeps = std::move(*sweeps);
  options.search = FLAGS_search;
  for (const std::string& text : ListItems(FLAGS_server_pid)) {
    const pid_t pid = internal::ParseDecimal<pid_t>(text).value_or(0);
    if (pid <= 0) {
      return Refusal("--server_pid takes process ids with commas between them, not \"{}\"", text);
    }
    options.server_pids.push_back(pid);
  }
  return options.search ? RefuseAnyOf({"sweep"}, "to a --search") : Status();
}

Status ReadMetricsSource(Options& options) {
  constexpr std::string_view kPath = "/metrics";
  std::string_view source = FLAGS_server_metrics;
  options.reads_metrics = source != "off";
  if (source == "off" || source == "auto") return {};
  if (!source.starts_with("http://") && !source.starts_with("https://")) {
    return Refusal("--server_metrics is auto, off or like http://10.0.0.1:9090, not \"{}\"",
                   source);
  }
  if (source.ends_with(kPath)) source.remove_suffix(kPath.size());
  options.metrics_uri = source;
  return {};
}

Status ReadLoad(Options& options) {
  Settings& settings = options.settings;
  settings.set_rate(options.search && FLAGS_rate == 0 ? kFirstSearchRate : FLAGS_rate);
  const bool has_steps = options.search || !options.sweeps.empty();
  settings.set_duration_s(has_steps && FLAGS_duration_s == 0 ? kStepS : FLAGS_duration_s);
  if (Given("stages")) {
    Status status = RefuseAnyOf({"rate", "duration_s", "search", "sweep"}, "with --stages");
    if (status.ok()) status = ParseStages(FLAGS_stages, settings);
    if (!status.ok()) return status;
  }
  const bool open_loop = settings.rate() > 0;
  settings.set_poisson(Lowercase(FLAGS_arrivals) == "poisson");
  settings.set_max_pending(open_loop && !Given("max_pending") ? kOpenLoopMaxPending
                                                              : FLAGS_max_pending);
  settings.set_timeout_ms(FLAGS_timeout);
  settings.set_warmup_s(FLAGS_warmup_s);
  if (!settings.poisson() && FLAGS_arrivals != "even") {
    return Refusal("--arrivals is even or poisson, not \"{}\"", FLAGS_arrivals);
  }

  options.start_at_unix_s = FLAGS_start_at;
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const double wait_s = FLAGS_start_at - now.count();
  if (FLAGS_start_at != 0 && !(wait_s > 0 && wait_s < kLongestS)) {
    return Refusal("--start_at must be a time to come, in Unix seconds; it is now {:.0f}",
                   now.count());
  }
  return open_loop ? Status() : RefuseAnyOf({"arrivals"}, "without --rate");
}

bool SweepsOver(const Options& options, std::string_view name) {
  return std::ranges::count(options.sweeps, name, &Sweep::over) > 0;
}

// Unless the user gives the bytes, press makes a body if one is `needed` or its size is set.
Status ReadBody(Options& options, bool needed) {
  if (Given("body") + Given("body_file") + Given("body_size") > 1) {
    return Refusal("give only one of --body, --body_file and --body_size");
  }
  auto body = Given("body_file") ? ReadFile(FLAGS_body_file) : FLAGS_body;
  if (!body) return body.error();
  options.body = std::move(*body);
  if (!Given("body") && !Given("body_file") &&
      (needed || Given("body_size") || SweepsOver(options, "payload"))) {
    options.settings.set_body_size(FLAGS_body_size);
  }
  return {};
}

Status ReadHttpCalls(Options& options) {
  options.channel_uri = SplitUrl(FLAGS_server_addr).origin;
  if (Status status = ReadBody(options, false); !status.ok()) return status;
  const bool has_body = !options.body.empty() || options.settings.has_body_size();
  options.http = HttpCalls{FLAGS_server_addr, Items("request_file"),
                           Given("http_method") ? FLAGS_http_method
                           : has_body           ? "POST"
                                                : "GET",
                           options.body};
  if (Given("request_file")) {
    constexpr std::string_view kWhen = "with a --request_file, which says that itself";
    if (options.settings.has_body_size()) return Refusal("no body size can be set {}", kWhen);
    Status status = RefuseAnyOf({"http_method", "body", "body_file"}, kWhen);
    if (!status.ok()) return status;
  }
  return RefuseAnyOf({"method", "proto", "proto_path", "descriptor_set", "request"},
                     "to plain HTTP, which takes --http_method and --body; for a protobuf service "
                     "use http+pb://");
}

Status ReadMethodMix(Options& options) {
  options.methods = MethodMix{{Items("proto"), Items("proto_path"), Items("descriptor_set"),
                               options.channel_uri, options.override_nslb},
                              Items("method"),
                              Items("request_file"),
                              Values("request")};
  if (AnyGiven(kStreamFlags)) {
    options.methods->streams = {FLAGS_stream_requests,
                                std::chrono::milliseconds(FLAGS_stream_interval_ms),
                                FLAGS_stream_replies};
  }
  if (Given("request") && Given("request_file")) {
    return Refusal("give only one of --request and --request_file");
  }
  return RefuseAnyOf({"body", "body_file", "body_size"}, "to a --method: use --request");
}

Status ReadCompression(Options& options) {
  for (const auto algorithm :
       {rpc::COMPRESSION_ALGORITHM_GZIP, rpc::COMPRESSION_ALGORITHM_LZ4_FRAME,
        rpc::COMPRESSION_ALGORITHM_SNAPPY, rpc::COMPRESSION_ALGORITHM_ZSTD}) {
    if (FLAGS_compression_algorithm != internal::NameOf(algorithm)) continue;
    if (FLAGS_server_addr.starts_with("http") && algorithm != rpc::COMPRESSION_ALGORITHM_GZIP) {
      return Refusal("--compression_algorithm is {}, and HTTP has only gzip",
                     FLAGS_compression_algorithm);
    }
    options.settings.set_compression(algorithm);
    return {};
  }
  if (FLAGS_compression_algorithm == "none") return {};
  return Refusal("--compression_algorithm must be none, gzip, lz4-frame, snappy or zstd");
}

Status ReadCalls(Options& options) {
  options.settings.set_server_addr(ToPrintable(FLAGS_server_addr));
  options.settings.set_attachment_size(FLAGS_attachment_size);
  options.channel_uri = FLAGS_server_addr;
  options.override_nslb = FLAGS_override_nslb;
  options.extras = {Values("header"), Values("expect"),
                    Given("seed") ? FLAGS_seed : std::random_device()()};
  if (!Given("method")) {
    Status status = RefuseAnyOf(kStreamFlags, "without a --method that streams");
    if (!status.ok()) return status;
  }
  if (FLAGS_server_addr.starts_with("http://") || FLAGS_server_addr.starts_with("https://")) {
    return ReadHttpCalls(options);
  }
  if (Given("http_method")) return Refusal("--http_method applies only to an http:// URL");
  return AnyGiven({"method", "proto", "proto_path", "descriptor_set", "request", "request_file"})
             ? ReadMethodMix(options)
             : ReadBody(options, true);
}

double Highest(const Options& options, std::string_view over, double unswept) {
  for (const Sweep& sweep : options.sweeps) {
    if (sweep.over() == over) unswept = std::max(unswept, std::ranges::max(sweep.values()));
  }
  return unswept;
}

Status CheckPayload(const Options& options) {
  const Settings& settings = options.settings;
  const bool attaches = settings.attachment_size() > 0 ||
                        (SweepsOver(options, "payload") && !settings.has_body_size());
  if (attaches && options.channel_uri.starts_with("http")) {
    return Refusal(
        "HTTP carries no attachment, which --attachment_size sets, and which "
        "--sweep=payload varies when the request is given");
  }
  // A call in flight holds its request and its reply, each as a message and as bytes.
  constexpr double kCopies = 4;
  const double payload = 1.0 * settings.body_size() + settings.attachment_size() +
                         static_cast<double>(options.body.size());
  const double pending =
      Highest(options, "connections", Highest(options, "pending", settings.max_pending()));
  const double needed = kCopies * std::max(payload * pending,
                                           Highest(options, "payload", 0) * settings.max_pending());
  if (needed > static_cast<double>(sysconf(_SC_PHYS_PAGES)) * getpagesize()) {
    return Refusal(
        "the calls in flight could take {}, more than this host has: lower --max_pending",
        FormatBytes(needed));
  }
  return {};
}

}  // namespace

Expected<Outputs> ReadOutputs() {
  for (const std::string& path : {FLAGS_json, FLAGS_html, FLAGS_hgrm}) {
    if (path.empty()) continue;
    if (Status status = CheckWritable(path); !status.ok()) return status;
  }
  auto limits = ParseLimits(fmt::format("{}", fmt::join(Values("limits"), ",")));
  if (!limits) return limits.error();
  return Outputs{FLAGS_json, FLAGS_html, FLAGS_hgrm, std::move(*limits)};
}

Expected<Options> ReadOptions() {
  Options options;
  Status status = CheckRanges();
  if (status.ok()) status = ReadQuestions(options);
  if (status.ok()) status = ReadMetricsSource(options);
  if (status.ok()) status = ReadLoad(options);
  if (status.ok()) status = ReadCalls(options);
  if (status.ok()) status = ReadCompression(options);
  if (status.ok()) status = CheckPayload(options);
  if (!status.ok()) return status;
  return options;
}

}  // namespace flare::press
