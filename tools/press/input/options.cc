#include "tools/press/input/options.h"

#include <gflags/gflags.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <initializer_list>

#include "flare/rpc/internal/call/compression.h"
#include "tools/press/input/file.h"
#include "tools/press/load/search.h"
#include "tools/press/load/sweep.h"
#include "tools/press/text.h"
#include "tools/press/units.h"

// kHelp describes them.
DEFINE_string(server_addr, "flare://127.0.0.1:5567", "");
DEFINE_string(override_nslb, "", "");
DEFINE_uint32(timeout, 2000, "");
DEFINE_string(body, "", "");
DEFINE_string(body_file, "", "");
DEFINE_uint32(body_size, 16, "");
DEFINE_uint32(attachment_size, 0, "");
DEFINE_string(compression_algorithm, "none", "");
DEFINE_string(proto, "", "");
DEFINE_string(proto_path, "", "");
DEFINE_string(descriptor_set, "", "");
DEFINE_string(method, "", "");
DEFINE_string(request, "{}", "");
DEFINE_string(request_file, "", "");
DEFINE_string(http_method, "", "");
DEFINE_uint32(max_pending, 10, "");
DEFINE_double(rate, 0, "");
DEFINE_string(arrivals, "even", "");
DEFINE_double(warmup_s, 1, "");
DEFINE_double(duration_s, 0, "");
DEFINE_double(start_at, 0, "");
DEFINE_string(limits, "", "");
DEFINE_string(server_pid, "", "");
DEFINE_string(server_metrics, "auto", "");
DEFINE_bool(search, false, "");
DEFINE_string(sweep, "", "");
DEFINE_string(json, "", "");
DEFINE_string(html, "", "");
DEFINE_string(hgrm, "", "");

namespace flare::press {

const std::string_view kHelp =
    R"(press measures how much load a server takes. docs/press.md tells the whole story.

  press --server_addr=flare://127.0.0.1:5567 --max_pending=100 --duration_s=10
  press --server_addr=http://127.0.0.1:5567/hi --rate=5000 --duration_s=10 --html=report.html
  press --proto=shop.proto --method=Cart.Add --request='{"sku": 7}' \
        --search --limits='p99<=10ms,cpu<=70%' --server_pid=1234

Calls: echoes that are checked, unless --method or an http:// URL is given
  --server_addr=URI     flare://a:1,b:2, http+pb://a:1 or http://a:1/path  (--override_nslb)
  --body=TEXT  --body_file=FILE  --body_size=16  --attachment_size=0  --timeout=2000 (ms)
  --compression_algorithm=none|gzip|lz4-frame|snappy|zstd  of requests; HTTP has only gzip
  TLS                   flare+tls://, https:// and so on, with the --flare_rpc_client_tls_* flags
  --method=A:3,B:1      weighted; by reflection, --proto=FILES [--proto_path=DIRS], --descriptor_set
  --request=TEXT        JSON or text format; or --request_file=FILES, one for each method
  --http_method=GET     POST with a body;  --header='Name: value', which may be repeated
Load
  --max_pending=10      calls in flight; with --rate, the most that may be (2000)
  --rate=N              an open loop of N calls a second;  --arrivals=even|poisson
  --warmup_s=1  --duration_s=0 (until Ctrl-C; 3 for a step)  --start_at=UNIX_SECONDS
Questions
  --limits=LIST         p99.9<=5ms, avg, max, errors<=0.1%, cpu<=70%, memory<=1GB, qps>=1000
  --server_metrics=auto|off|URL  a flare server's /metrics;  --server_pid=PIDS  any local server
  --search              find the highest rate within the limits
  --sweep=LIST          connections, pending, payload; or with values: payload=1,1kB,1MB
Results
  --json=FILE  --html=FILE  --hgrm=FILE (HdrHistogram's percentile text)
  press report A.json  |  press merge A.json B.json...  |  press compare BEFORE.json AFTER.json

Workers: --flare_concurrency_hint=N. Connections: --flare_rpc_client_max_connections_per_server=N.
Exit status: 0 passed; 1 a limit broke or no call succeeded; 2 press could not run.
)";

namespace {

constexpr uint32_t kOpenLoopMaxPending = 2000;  // At 1000/s, enough for the default timeout.
constexpr double kStepS = 3;
constexpr double kFirstSearchRate = 100;
constexpr double kLowestRate = 1e-3;
constexpr double kLongestS = 1e8;  // Three years: far from overflowing a count of nanoseconds.

bool Given(const char* flag) { return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

Status RefuseAnyOf(std::initializer_list<const char*> flags, std::string_view when) {
  for (const char* flag : flags) {
    if (Given(flag)) return Refusal("--{} does not apply {}", flag, when);
  }
  return {};
}

Status CheckRanges() {
  const struct {
    const char* flag;
    double value, lowest, highest;
  } ranges[] = {{"max_pending", 1.0 * FLAGS_max_pending, 1, kMaxPending},
                {"timeout", 1.0 * FLAGS_timeout, 1, UINT32_MAX},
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
    pid_t pid = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, pid).ptr != end || pid <= 0) {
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
  const bool open_loop = settings.rate() > 0;
  settings.set_poisson(Lowercase(FLAGS_arrivals) == "poisson");
  settings.set_max_pending(open_loop && !Given("max_pending") ? kOpenLoopMaxPending
                                                              : FLAGS_max_pending);
  settings.set_timeout_ms(FLAGS_timeout);
  settings.set_warmup_s(FLAGS_warmup_s);
  const bool has_steps = options.search || !options.sweeps.empty();
  settings.set_duration_s(has_steps && FLAGS_duration_s == 0 ? kStepS : FLAGS_duration_s);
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

Status ReadHttpCall(const std::vector<std::string>& headers, Options& options) {
  const std::string& url = FLAGS_server_addr;
  const size_t path = std::min(url.find_first_of("/?#", url.find("://") + 3), url.size());
  options.channel_uri = url.substr(0, path);
  const std::string authority = options.channel_uri.substr(url.find("://") + 3);
  if (authority.find(':') == authority.npos || authority.ends_with(']'))
    options.channel_uri += url.starts_with("https") ? ":443" : ":80";

  if (Status status = ReadBody(options, false); !status.ok()) return status;
  const bool has_body = !options.body.empty() || options.settings.has_body_size();
  std::string target = url.substr(path, url.find('#') - path);
  if (!target.starts_with('/')) target.insert(target.begin(), '/');
  options.http = HttpCall{Given("http_method") ? FLAGS_http_method
                          : has_body           ? "POST"
                                               : "GET",
                          target, headers, options.body};
  return RefuseAnyOf({"method", "proto", "proto_path", "descriptor_set", "request", "request_file"},
                     "to plain HTTP; for a protobuf service use http+pb://");
}

Status ReadMethodMix(Options& options) {
  options.methods = MethodMix{
      {ListItems(FLAGS_proto), ListItems(FLAGS_proto_path), ListItems(FLAGS_descriptor_set)},
      ListItems(FLAGS_method),
      ListItems(FLAGS_request_file),
      FLAGS_request};
  options.methods->schema.server_uri = options.channel_uri;
  options.methods->schema.override_nslb = options.override_nslb;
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

Status ReadCalls(const std::vector<std::string>& headers, Options& options) {
  options.settings.set_server_addr(ToPrintable(FLAGS_server_addr));
  options.settings.set_attachment_size(FLAGS_attachment_size);
  options.channel_uri = FLAGS_server_addr;
  options.override_nslb = FLAGS_override_nslb;
  if (FLAGS_server_addr.starts_with("http://") || FLAGS_server_addr.starts_with("https://")) {
    return ReadHttpCall(headers, options);
  }
  if (!headers.empty() || Given("http_method")) {
    return Refusal("--header and --http_method apply only to an http:// URL");
  }
  const auto method_flags = {"method",         "proto",   "proto_path",
                             "descriptor_set", "request", "request_file"};
  return std::ranges::any_of(method_flags, Given) ? ReadMethodMix(options)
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

// gflags takes one dash or two.
std::string_view WithoutDashes(std::string_view argument) {
  if (!argument.starts_with('-')) return "";
  return argument.substr(argument.starts_with("--") ? 2 : 1);
}

}  // namespace

bool AsksForHelp(int argc, char** argv) {
  return std::any_of(argv + 1, argv + argc, [](std::string_view argument) {
    return WithoutDashes(argument) == "help" || WithoutDashes(argument) == "h";
  });
}

std::vector<std::string> TakeHeaders(int& argc, char** argv) {
  constexpr std::string_view kFlag = "header=";
  std::vector<std::string> headers;
  int kept = 1;
  for (int i = 1; i < argc; ++i) {
    const std::string_view flag = WithoutDashes(argv[i]);
    if (flag.starts_with(kFlag)) {
      headers.emplace_back(flag.substr(kFlag.size()));
    } else if (flag == "header" && i + 1 < argc) {
      headers.emplace_back(argv[++i]);
    } else {
      argv[kept++] = argv[i];
    }
  }
  argc = kept;
  return headers;
}

Expected<Outputs> ReadOutputs() {
  for (const std::string& path : {FLAGS_json, FLAGS_html, FLAGS_hgrm}) {
    if (path.empty()) continue;
    if (Status status = CheckWritable(path); !status.ok()) return status;
  }
  auto limits = ParseLimits(FLAGS_limits);
  if (!limits) return limits.error();
  return Outputs{FLAGS_json, FLAGS_html, FLAGS_hgrm, std::move(*limits)};
}

Expected<Options> ReadOptions(const std::vector<std::string>& headers) {
  Options options;
  Status status = CheckRanges();
  if (status.ok()) status = ReadQuestions(options);
  if (status.ok()) status = ReadMetricsSource(options);
  if (status.ok()) status = ReadLoad(options);
  if (status.ok()) status = ReadCalls(headers, options);
  if (status.ok()) status = ReadCompression(options);
  if (status.ok()) status = CheckPayload(options);
  if (!status.ok()) return status;
  return options;
}

}  // namespace flare::press
