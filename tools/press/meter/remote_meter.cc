#include "tools/press/meter/remote_meter.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "tools/press/load/reachability.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

constexpr size_t kMaxPageBytes = 8'000'000;  // A thousand methods.
constexpr size_t kMaxServers = 64;           // Bounds the memory that their pages take.

double ToSeconds(SteadyTime::duration span) { return std::chrono::duration<double>(span).count(); }

Expected<MetricsPage> Parse(const Expected<HttpResponse>& response) {
  if (!response) return response.error();
  if (response->status() != HttpStatus::OK) {
    return Refusal("HTTP {}", static_cast<int>(response->status()));
  }
  if (response->noncontiguous_body().ByteSize() > kMaxPageBytes) {
    return Refusal("it is over {}", FormatBytes(kMaxPageBytes));
  }
  return ParseMetricsPage(FlattenSlow(response->noncontiguous_body()));
}

// Adds the calls that ended between two pages to `sum`.
void AddCalls(const MetricsPage& from, const MetricsPage& to, MetricsPage& sum) {
  sum.calls += to.calls - from.calls;
  sum.queue_wait_s += std::max(to.queue_wait_s - from.queue_wait_s, 0.0);
  sum.handler_s += std::max(to.handler_s - from.handler_s, 0.0);
  for (const auto& [bound, calls] : to.waited_at_most) sum.waited_at_most[bound] += calls;
  for (const auto& [bound, calls] : from.waited_at_most) sum.waited_at_most[bound] -= calls;
}

void Summarize(const MetricsPage& sum, ServerCalls& calls) {
  calls.set_count(sum.calls);
  if (sum.calls < 1) return;
  calls.set_queue_wait_avg_us(1e6 * sum.queue_wait_s / sum.calls);
  calls.set_handler_avg_us(1e6 * sum.handler_s / sum.calls);
  for (const auto& [bound, count] : sum.waited_at_most) {
    if (count >= 0.99 * sum.calls) return calls.set_queue_wait_p99_us(1e6 * bound);
  }
}

}  // namespace

struct RemoteMeter::Scrape::Request {
  std::string server;
  RpcClientController controller;
  Expected<HttpResponse> response = HttpResponse();
  SteadyTime time;
  Fiber fiber;
};

RemoteMeter::Scrape::Scrape(const RemoteMeter& meter, std::chrono::milliseconds timeout) {
  for (const Source& source : meter.sources_) {
    Request& request = *requests_.emplace_back(std::make_unique<Request>());
    request.server = source.name;
    request.controller.SetTimeout(timeout);
    request.fiber = Fiber([&request, &channel = *source.channel] {
      HttpRequest get;
      get.set_method(HttpMethod::Get);
      get.set_uri("/metrics");
      request.response = channel.CallHttp(get, &request.controller);
      request.time = ReadSteadyClock();
    });
  }
}

RemoteMeter::Scrape::~Scrape() { Cancel(); }

void RemoteMeter::Scrape::Cancel() {
  for (const auto& request : requests_) {
    if (!request->fiber.joinable()) continue;
    request->controller.StartCancel();
    request->fiber.join();
  }
}

bool RemoteMeter::Scrape::WaitUntil(SteadyTime deadline) {
  return std::ranges::all_of(requests_, [&](const auto& request) {
    return !request->fiber.joinable() || request->fiber.try_join_until(deadline);
  });
}

Expected<RemoteMeter::Reading> RemoteMeter::Scrape::Finish() {
  Cancel();
  Reading reading;
  for (const auto& request : requests_) {
    auto page = Parse(request->response);
    if (!page) return Refusal("/metrics of {}: {}", request->server, page.error().message());
    reading.push_back({std::move(*page), request->server, request->time});
  }
  return reading;
}

Expected<RemoteMeter> RemoteMeter::Watch(const std::vector<NameResolver::Server>& servers, bool tls,
                                         std::chrono::milliseconds timeout) {
  if (servers.size() > kMaxServers) {
    return Refusal("press reads the /metrics of at most {} servers", kMaxServers);
  }
  RemoteMeter meter;
  for (const NameResolver::Server& server : servers) {
    auto channel = OpenChannelTo(server, tls ? "https" : "http");
    if (!channel) return channel.error();
    meter.sources_.push_back({server.address.ToString(), std::move(*channel)});
  }
  Scrape trial(meter, timeout);
  trial.WaitUntil(SteadyTime::max());
  if (const auto reading = trial.Finish(); !reading) return reading.error();
  return meter;
}

Status RemoteMeter::WriteDown(const Reading& from, const Reading& to, Result& result) {
  Usage usage;
  ServerCalls calls;
  MetricsPage sum;
  std::set<double> processes;  // One may be listed under several addresses.
  for (size_t i = 0; i < from.size(); ++i) {
    const double span_s = ToSeconds(to[i].time - from[i].time);
    if (span_s <= 0) return Refusal("/metrics of {}: it came too late", to[i].server);
    if (!to[i].Follows(from[i])) {
      return Refusal("{} restarted, or several processes answer there", to[i].server);
    }
    if (to[i].start_unix_s != 0 && !processes.insert(to[i].start_unix_s).second) continue;

    const double busy_cpus = (to[i].cpu_s - from[i].cpu_s) / span_s;
    if (const double percent = 100 * busy_cpus / to[i].cpus; percent >= usage.cpu_percent()) {
      usage.set_cpu_percent(percent);
      usage.set_cpus(to[i].cpus);
      calls.set_workers(to[i].workers);
    }
    usage.set_cpu_s(usage.cpu_s() + busy_cpus * result.window_s());
    usage.set_memory_bytes(usage.memory_bytes() +
                           std::max(from[i].memory_bytes, to[i].memory_bytes));
    calls.set_span_s(std::max(calls.span_s(), span_s));
    AddCalls(from[i], to[i], sum);
  }
  Summarize(sum, calls);
  *result.mutable_server_calls() = calls;
  if (!result.has_server()) *result.mutable_server() = usage;
  return {};
}

}  // namespace flare::press
