#include "tools/press/report/bottleneck.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/press/report/result.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

// A shorter wait is what it takes to wake a worker, or to get through one batch of requests.
constexpr double kShortWaitUs = 500;
// A queue matters once calls spend this share of their time in it.
constexpr double kQueueShare = 0.25;

}  // namespace

std::string NameBottleneck(const Result& result) {
  const ServerCalls& calls = result.server_calls();
  if (!calls.has_queue_wait_avg_us()) return "";
  const Usage& server = result.server();
  if (server.cpu_percent() > kBusyPercent) return "the server's CPU";
  if (server.cpu_percent() * server.cpus() > kBusyPercent * calls.workers()) {
    return fmt::format("the server's workers: it has {:g} for {:g} CPUs", calls.workers(),
                       server.cpus());
  }
  if (result.press().cpu_percent() > kBusyPercent) return "the CPU of press";

  const double inside_us = calls.queue_wait_avg_us() + calls.handler_avg_us();
  const double call_us = std::max(
      inside_us, (result.has_service_us() ? result.service_us() : result.latency_us()).avg());
  if (calls.queue_wait_avg_us() > std::max(kShortWaitUs, kQueueShare * call_us)) {
    return "the server's queue, with CPU to spare: bursts, handlers that block their threads, or "
           "other processes on its CPUs";
  }
  return fmt::format("no CPU is full; a call spends {} queued, {} in the handler and {} outside",
                     FormatMicros(calls.queue_wait_avg_us()), FormatMicros(calls.handler_avg_us()),
                     FormatMicros(call_us - inside_us));
}

}  // namespace flare::press
