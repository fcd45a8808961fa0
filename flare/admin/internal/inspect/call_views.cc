// The views of the calls that the process serves and makes.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "flare/admin/internal/inspect/history.h"
#include "flare/admin/internal/inspect/views.h"
#include "flare/admin/internal/inspect/views.pb.h"
#include "flare/admin/internal/own_methods.h"
#include "flare/base/internal/text.h"
#include "flare/http/request.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/client/backend_set.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

using Side = CallMetrics::Side;

constexpr int kMethodsInHistory = 4;
constexpr size_t kMaxChannelsShown = 200;
constexpr size_t kMaxBackendsShown = 200;  // Of each channel.

double Real(uint64_t count) { return static_cast<double>(count); }
double InSeconds(Duration time) { return std::chrono::duration<double>(time).count(); }

struct MethodRow {
  // A call that failed or never ends counts as slower than any other, so this is the order of p99.
  auto Badness() const {
    const bool failing = recent.failed * 100 > recent.calls;
    const bool stuck = recent.calls == 0 && usage.in_flight != 0;
    return std::tuple(own, failing || stuck, recent.Percentile(0.99));
  }

  CallMetrics::Totals totals;
  bool own = false;  // The program has added it to one of these servers.
  Admission::Usage usage;
  CallSummary recent;
};

using MethodRows = std::map<std::string_view, MethodRow>;

MethodRows CalledMethods(Side side) {
  MethodRows rows;
  for (const CallMetrics::Totals& totals : CallMetrics::ReadAll(side)) {
    rows[totals.method].totals = totals;
  }
  return rows;
}

std::vector<MethodRow> WorstFirst(Side side, const MethodRows& by_name) {
  std::vector<MethodRow> rows;
  for (const auto& [name, row] : by_name) {
    rows.push_back(row);
    rows.back().totals.method = name;
    rows.back().recent = CallHistory::LastMinute(side, name);
  }
  std::ranges::sort(rows, [](const MethodRow& a, const MethodRow& b) {
    return std::pair(b.Badness(), a.totals.method) < std::pair(a.Badness(), b.totals.method);
  });
  return rows;
}

std::vector<MethodRow> ServedMethods(ServerCore& host) {
  MethodRows rows = CalledMethods(Side::kServer);
  for (ServerCore* server : host.subjects()) {
    for (const auto& [name, usage] : server->admission().ReadUsage(OwnMethodsOf(*server))) {
      MethodRow& row = rows[name];
      row.own = true;
      row.usage.in_flight += usage.in_flight;
      if (usage.limit) row.usage.limit = row.usage.limit.value_or(0) + *usage.limit;
    }
  }
  return WorstFirst(Side::kServer, rows);
}

void Describe(const CallSummary& calls, inspect::Traffic& view) {
  view.set_seconds(calls.seconds);
  if (calls.calls == 0) return;
  view.set_calls_per_s(Real(calls.calls) / calls.seconds);
  view.set_failed_per_s(Real(calls.failed) / calls.seconds);
  view.set_mean_s(std::min(calls.latency_s / Real(calls.calls), calls.longest_s));
  view.set_mean_queue_wait_s(calls.queue_wait_s / Real(calls.calls));
  view.set_p50_s(calls.Percentile(0.5));
  view.set_p99_s(calls.Percentile(0.99));
  view.set_max_s(calls.longest_s);
}

void Describe(const MethodRow& method, inspect::Methods::Method& view) {
  const auto& [totals, own, usage, recent] = method;
  view.set_name(ToPrintable(totals.method));
  view.set_own(own);
  Describe(recent, *view.mutable_last_minute());
  for (const auto& [status, count] : totals.by_status) {
    view.set_calls(view.calls() + Real(count));
    if (status != "ok") view.set_failed(view.failed() + Real(count));
  }
  view.set_in_flight(usage.in_flight);
  view.mutable_limit()->set_null_value({});
  if (usage.limit) view.mutable_limit()->set_number_value(Real(*usage.limit));
  view.set_queue_wait_s(totals.queue_wait.sum);
  view.set_handler_s(totals.handler.sum);
  for (const uint64_t count : totals.latency.counts) view.add_latency_counts(Real(count));
}

void Describe(BackendSet::Figures channel, inspect::Channels::Channel& view) {
  view.set_uri(ToPrintable(channel.uri));
  view.set_problem(ToPrintable(channel.problem));
  view.set_balanced(channel.balanced);
  view.set_backend_count(channel.servers.size());
  std::ranges::sort(channel.servers, std::greater(), [](const auto& server) {
    return std::pair(server.calls.ejected, server.calls.latency);
  });
  channel.servers.resize(std::min(channel.servers.size(), kMaxBackendsShown));
  for (const auto& [calls, connections] : channel.servers) {
    auto& row = *view.add_backends();
    row.set_address(ToPrintable(calls.address.ToString()));
    row.set_connections(connections);
    row.set_attempts(Real(calls.attempts.calls));
    row.set_errors(Real(calls.attempts.errors));
    row.set_latency_s(InSeconds(calls.latency));
    row.set_ejections(Real(calls.ejections));
    row.set_ejected(calls.ejected);
  }
}

}  // namespace

std::string MethodsView(ServerCore& host, const HttpRequest& /*request*/) {
  inspect::Methods view;
  for (const MethodRow& method : ServedMethods(host)) Describe(method, *view.add_methods());
  view.set_clock_s(InSeconds(ReadSteadyClock().time_since_epoch()));
  for (const double bound : kLatencyBounds) view.add_latency_bounds_s(bound);
  return ToJson(view);
}

std::string HistoryView(ServerCore& host, const HttpRequest& request) {
  const std::optional<std::string> chosen = request.TryGetQueryParameter("method");
  inspect::History view;
  view.set_length_s(InSeconds(CallHistory::kLength));
  for (const MethodRow& method : ServedMethods(host)) {
    const std::string name = ToPrintable(method.totals.method);
    if (chosen ? name != *chosen : !method.own) continue;
    auto& row = *view.add_methods();
    row.set_name(name);
    for (const CallSummary& step : CallHistory::Steps(Side::kServer, method.totals.method)) {
      Describe(step, *row.add_steps());
    }
    if (view.methods_size() == kMethodsInHistory) break;
  }
  return ToJson(view);
}

std::string ChannelsView(ServerCore& /*host*/, const HttpRequest& /*request*/) {
  inspect::Channels view;
  for (const MethodRow& method : WorstFirst(Side::kClient, CalledMethods(Side::kClient))) {
    Describe(method, *view.add_methods());
  }
  for (BackendSet::Figures& channel : BackendSet::ReadAll(kMaxChannelsShown)) {
    Describe(std::move(channel), *view.add_channels());
  }
  return ToJson(view);
}

}  // namespace flare::internal
