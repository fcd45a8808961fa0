#include "flare/rpc/internal/call/call_metrics.h"

#include <map>
#include <mutex>
#include <unordered_map>

#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

using Side = CallMetrics::Side;

void Collect(MetricReport& report) {
  for (const CallMetrics::Totals& totals : CallMetrics::ReadAll(Side::kServer)) {
    const MetricLabels method{{"method", std::string(totals.method)}};
    for (const auto& [status, calls] : totals.by_status) {
      report.Counter("flare_server_calls_total", "Served calls that have ended.",
                     static_cast<double>(calls), {method[0], {"status", status}});
    }
    report.Histogram("flare_server_latency_seconds",
                     "Time from reading a call to queueing its reply.", totals.latency, method);
    report.Histogram("flare_server_queue_wait_seconds", "Time from reading a call to starting it.",
                     totals.queue_wait, method);
    report.Histogram("flare_server_handler_seconds",
                     "Time from starting a call to queueing its reply.", totals.handler, method);
  }
  for (const CallMetrics::Totals& totals : CallMetrics::ReadAll(Side::kClient)) {
    const MetricLabels method{{"method", std::string(totals.method)}};
    for (const auto& [status, calls] : totals.by_status) {
      report.Counter("flare_client_calls_total", "Outgoing calls that have ended.",
                     static_cast<double>(calls), {method[0], {"status", status}});
    }
    report.Counter("flare_client_resends_total",
                   "Attempts that were sent again because a connection turned them away.",
                   static_cast<double>(totals.resends), method);
    report.Histogram("flare_client_latency_seconds", "Time from making a call to its end.",
                     totals.latency, method);
  }
}

struct Registry {
  using ByName = std::unordered_map<std::string_view, CallMetrics*>;

  std::mutex mutex;
  std::map<std::string_view, CallMetrics*> all[2];  // By side.
  PerThread<std::array<ByName, 2>> known;
  MetricSource source{Collect};
};

Registry& TheRegistry() {
  static auto& registry = *new Registry;
  return registry;
}

}  // namespace

CallMetrics& CallMetrics::Of(Side side, std::string_view method) {
  Registry& registry = TheRegistry();
  Registry::ByName& known = registry.known.Local()[static_cast<size_t>(side)];
  if (const auto found = known.find(method); found != known.end()) return *found->second;

  const std::lock_guard lock(registry.mutex);
  auto& all = registry.all[static_cast<size_t>(side)];
  auto found = all.find(method);
  if (found == all.end()) {
    auto* fresh = new CallMetrics(method);
    found = all.emplace(fresh->method_, fresh).first;
  }
  known.insert(*found);
  return *found->second;
}

std::vector<CallMetrics::Totals> CallMetrics::ReadAll(Side side) {
  std::unique_lock lock(TheRegistry().mutex);
  const auto all = TheRegistry().all[static_cast<size_t>(side)];
  lock.unlock();
  std::vector<Totals> totals;
  totals.reserve(all.size());
  for (const auto& [name, metrics] : all) {
    if (Totals read = metrics->Read(); read.latency.sum > 0) totals.push_back(std::move(read));
  }
  return totals;
}

Duration CallMetrics::TakeLongest() {
  Duration longest{};
  parts_.ForEach([&](const Part& part) {
    if (part.longest_ns.load(std::memory_order_relaxed) == 0) return;  // As most are.
    longest = std::max(longest, Duration(part.longest_ns.exchange(0, std::memory_order_relaxed)));
  });
  return longest;
}

size_t CallMetrics::PlaceOf(int code) {
  for (size_t place = 0; place < kMaxCodes; ++place) {
    int there = codes_[place].load();
    if (there == 0 && codes_[place].compare_exchange_strong(there, code)) return place;
    if (there == code) return place;
  }
  return kMaxCodes;
}

CallMetrics::Totals CallMetrics::Read() const {
  Totals totals;
  totals.method = method_;
  uint64_t ok = 0;
  std::array<uint64_t, kMaxCodes + 1> failed{};
  parts_.ForEach([&](const Part& part) {
    ok += part.ok.Get();
    totals.resends += part.resends.Get();
    for (size_t place = 0; place <= kMaxCodes; ++place) failed[place] += part.failed[place].Get();
    part.latency.AddTo(&totals.latency);
    part.queue_wait.AddTo(&totals.queue_wait);
    part.handler.AddTo(&totals.handler);
  });
  totals.by_status.emplace_back("ok", ok);
  for (size_t place = 0; place <= kMaxCodes; ++place) {
    if (failed[place] == 0) continue;
    totals.by_status.emplace_back(place < kMaxCodes ? NameOfStatus(codes_[place]) : "other",
                                  failed[place]);
  }
  return totals;
}

void CallMetrics::Times::AddTo(HistogramTotals* totals) const {
  for (size_t i = 0; i < counts.size(); ++i) totals->counts[i] += counts[i].Get();
  totals->sum += sum.Get();
}

std::string NameOfStatus(int code) {
  static constexpr std::pair<int, const char*> kNames[] = {
      {rpc::STATUS_SUCCESS, "ok"},
      {rpc::STATUS_FAIL_TO_CONNECT, "fail_to_connect"},
      {rpc::STATUS_TIMEOUT, "timeout"},
      {rpc::STATUS_SERIALIZE_REQUEST, "serialize_request"},
      {rpc::STATUS_PARSE_REQUEST, "parse_request"},
      {rpc::STATUS_SERIALIZE_RESPONSE, "serialize_response"},
      {rpc::STATUS_PARSE_RESPONSE, "parse_response"},
      {rpc::STATUS_SERVICE_NOT_FOUND, "service_not_found"},
      {rpc::STATUS_METHOD_NOT_FOUND, "method_not_found"},
      {rpc::STATUS_OVERLOADED, "overloaded"},
      {rpc::STATUS_OUT_OF_SERVICE, "out_of_service"},
      {rpc::STATUS_NO_PEER, "no_peer"},
      {rpc::STATUS_FAILED, "failed"},
      {rpc::STATUS_NOT_SUPPORTED, "not_supported"},
      {rpc::STATUS_MALFORMED_DATA, "malformed_data"},
      {rpc::STATUS_INVALID_CHANNEL, "invalid_channel"},
      {rpc::STATUS_IO_ERROR, "io_error"},
      {rpc::STATUS_CANCELLED, "cancelled"},
      {rpc::STATUS_INVALID_ARGUMENT, "invalid_argument"},
      {rpc::STATUS_NOT_FOUND, "not_found"},
      {rpc::STATUS_ALREADY_EXISTS, "already_exists"},
      {rpc::STATUS_PERMISSION_DENIED, "permission_denied"},
      {rpc::STATUS_RESOURCE_EXHAUSTED, "resource_exhausted"},
      {rpc::STATUS_FAILED_PRECONDITION, "failed_precondition"},
      {rpc::STATUS_ABORTED, "aborted"},
      {rpc::STATUS_OUT_OF_RANGE, "out_of_range"},
      {rpc::STATUS_INTERNAL, "internal"},
      {rpc::STATUS_DATA_LOSS, "data_loss"},
      {rpc::STATUS_UNAUTHENTICATED, "unauthenticated"}};
  for (const auto& [known, name] : kNames) {
    if (known == code) return name;
  }
  return std::to_string(code);
}

}  // namespace flare::internal
