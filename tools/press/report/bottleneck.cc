#include "tools/press/report/bottleneck.h"

#include <algorithm>

#include "tools/press/report/limits.h"
#include "tools/press/report/result.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

using Figure = Limit::Figure;

// A shorter wait is what it takes to wake a worker, or to get through one batch of requests.
constexpr double kShortWaitUs = 500;
// A queue matters once calls spend this share of their time in it.
constexpr double kQueueShare = 0.25;

// Empty if that limit names no cause by itself, as one on latency does not.
std::string Blame(std::string_view limit, const Result& result) {
  const std::optional<Figure> figure = FigureOf(limit);
  if (!result.has_server() || (figure != Figure::kCpu && figure != Figure::kMemory)) return "";
  return fmt::format("the server's {}, which broke its limit",
                     figure == Figure::kCpu ? "CPU" : "memory");
}

std::string NameWhatIsFull(const Result& result) {
  const ServerCalls& calls = result.server_calls();
  const Usage& server = result.server();
  if (server.cpu_percent() > kBusyPercent) return "the server's CPU";
  if (server.cpu_percent() * server.cpus() > kBusyPercent * calls.workers()) {
    return fmt::format("the server's workers: it has {:g} for {:g} CPUs", calls.workers(),
                       server.cpus());
  }
  return result.press().cpu_percent() > kBusyPercent ? "the CPU of press" : "";
}

std::string SplitTheTime(const Result& result) {
  const ServerCalls& calls = result.server_calls();
  const double inside_us = calls.queue_wait_avg_us() + calls.handler_avg_us();
  const double call_us = std::max(
      inside_us, (result.has_service_us() ? result.service_us() : result.latency_us()).avg());
  if (calls.queue_wait_avg_us() > std::max(kShortWaitUs, kQueueShare * call_us)) {
    return "the server's queue, with CPU to spare: bursts, handlers that block their threads, or "
           "other processes on its CPUs";
  }
  return fmt::format(
      "neither side's CPU is full; a call spends {} queued, {} in the handler and {} outside",
      FormatMicros(calls.queue_wait_avg_us()), FormatMicros(calls.handler_avg_us()),
      FormatMicros(call_us - inside_us));
}

}  // namespace

std::string NameBottleneck(const Result& result, std::string_view first_broken) {
  std::string blamed = Blame(first_broken, result);
  bool calls_fail = false;
  for (const Check& check : result.checks()) {
    if (check.passed() || !check.has_used()) continue;
    if (blamed.empty()) blamed = Blame(check.limit(), result);
    calls_fail |= FigureOf(check.limit()) == Figure::kErrors;
  }
  const bool has_metrics = result.server_calls().has_queue_wait_avg_us();
  if (blamed.empty() && has_metrics) blamed = NameWhatIsFull(result);
  if (!calls_fail) return blamed.empty() && has_metrics ? SplitTheTime(result) : blamed;
  const std::string failing = result.failed() > result.unfinished() && !result.failures().empty()
                                  ? "calls fail, most with " + result.failures(0).cause()
                                  : "calls do not finish";
  return blamed.empty() ? failing : fmt::format("{}; {}", blamed, failing);
}

}  // namespace flare::press
