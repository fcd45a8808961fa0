#include "tools/press/command_line.h"

#include <gflags/gflags.h>

#include <algorithm>
#include <map>

#include "tools/press/text.h"

namespace flare::press {

const std::string_view kHelp =
    R"(press measures how much load a server takes. docs/reference/press.md is its manual.
  press --server_addr=http://127.0.0.1:5567/hi --rate=5000 --duration_s=10 --html=report.html
  press --method=Cart.Add --request='{"sku": {{zipf 1000}}}' --search --limits='p99<=10ms,cpu<=70%'
Calls: echoes that are checked, unless --method or an http:// URL is given
  --server_addr=URI     flare://a:1,b:2, grpc+tls://a:1 or http://a:1/path  (--override_nslb)
  --method=A:3,B:1      weighted; by reflection, --proto=FILE [--proto_path=DIR], --descriptor_set
  --request=TEXT        JSON or text format, for each method; or --request_file=FILES, also .http
  --stream_requests=10  --stream_interval_ms=0  --stream_replies=0 (then hang up; 0 reads all)
  --body=TEXT  --body_file=FILE  --body_size=16  --attachment_size=0  --http_method=GET
  --header='Name: v'    --timeout=2000 (ms)  --compression_algorithm=gzip|lz4-frame|snappy|zstd
  Placeholders          {{counter}} {{random 1 9}} {{zipf 1000}} {{uuid}} {{time}};  --seed=N
  --expect=CHECK        'status=ok|not_found', 'Cart.Add:reply.total>0', 'messages>=1', 'reply~ok'
Load
  --max_pending=10      calls in flight; with --rate, the most that may be (2000)
  --rate=N              an open loop of N calls a second;  --arrivals=even|poisson
  --stages=LIST         steady, ramp, steps: 10s@100, 30s@100..900, 5s@100..900x5
  --warmup_s=1  --duration_s=0 (until Ctrl-C; 3 for a step)  --start_at=UNIX_SECONDS
Questions
  --limits=LIST         p99.9<=5ms, Cart.Add:avg<=1ms, errors<=0.1%, cpu<=70%, memory<=1GB, qps>=1k
  --server_metrics=auto|off|URL  a flare server's /metrics;  --server_pid=PIDS  any local server
  --search              find the highest rate within the limits
  --sweep=LIST          connections, pending, payload; or with values: payload=1,1kB,1MB
Results
  --json=FILE  --html=FILE  --hgrm=FILE (HdrHistogram's percentile text)
  press report A.json  |  press merge A.json B.json...
  press compare BEFORE.json AFTER.json --limits='p50<=+20%,qps>=-5%'

Workers: --flare_concurrency_hint=N. Connections: --flare_rpc_client_max_connections_per_server=N.
TLS: --flare_rpc_client_tls_*. Exit status: 0 passed; 1 a limit broke or no call succeeded; 2 could
not run.
)";

namespace {

std::vector<std::string>& KeptValues(const std::string& flag) {
  static std::map<std::string, std::vector<std::string>> values;
  return values[flag];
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

bool KeepValue(const char* flag, const std::string& value) {
  KeptValues(flag).push_back(value);
  return true;
}

bool Given(const char* flag) { return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

std::vector<std::string> Values(const char* flag) {
  return Given(flag) ? KeptValues(flag) : std::vector<std::string>();  // A default is shown too.
}

std::vector<std::string> Items(const char* flag) {
  std::vector<std::string> items;
  for (const std::string& list : Values(flag)) {
    for (std::string& item : ListItems(list)) items.push_back(std::move(item));
  }
  return items;
}

}  // namespace flare::press
