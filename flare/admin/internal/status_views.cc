#include "flare/admin/internal/status_views.h"

#include <gflags/gflags.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

#include "flare/fiber/internal/diagnosis/fiber_census.h"
#include "flare/fiber/internal/monitor/thread_probe.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/fiber/internal/sched/worker.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/server/recent_calls.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxConnectionsShown = 1000;
constexpr std::chrono::milliseconds kLongStint{1};

double Seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

Json Overview(ServerCore& server) {
  const std::string& name = server.options().service_name;
  return Json::Object({{"name", name.empty() ? program_invocation_short_name : name},
                       {"pid", getpid()},
                       {"ready", server.ready() && !server.stopping()},
                       {"connections", server.CountConnections().open},
                       {"calls_in_flight", server.admission().calls().taken()},
                       {"callable_methods", server.options().inspect_can_call
                                                ? Json::Array(server.methods().Names())
                                                : Json::Array()}});
}

Json DescribeMethod(const CallMetrics::Totals& totals, const Admission::Usage& usage) {
  uint64_t calls = 0;
  uint64_t failed = 0;
  for (const auto& [status, count] : totals.by_status) {
    calls += count;
    if (status != "ok") failed += count;
  }
  return Json::Object({{"name", totals.method},
                       {"calls", calls},
                       {"failed", failed},
                       {"in_flight", usage.in_flight},
                       {"limit", usage.limit ? Json(*usage.limit) : Json::Null()},
                       {"queue_wait_s", totals.queue_wait.sum},
                       {"handler_s", totals.handler.sum},
                       {"latency_counts", Json::Array(totals.latency.counts)}});
}

// Totals since the start. Whoever wants rates subtracts two readings.
Json Methods(ServerCore& server) {
  auto usages = server.admission().ReadUsage(server.AllMethods());
  Json methods = Json::Array();
  for (const CallMetrics::Totals& totals : CallMetrics::ReadAll(CallMetrics::Side::kServer)) {
    methods.Add(DescribeMethod(totals, usages[totals.method]));
    usages.erase(totals.method);
  }
  for (const auto& [name, usage] : usages) {  // None of their calls has ended.
    if (usage.in_flight != 0) methods.Add(DescribeMethod({.method = name, .by_status = {}}, usage));
  }
  return Json::Object({{"clock_s", Seconds(ReadSteadyClock().time_since_epoch())},
                       {"latency_bounds_s", Json::Array(kLatencyBounds)},
                       {"methods", methods}});
}

Json WorkersOf(Group& group) {
  Json workers = Json::Array();
  for (const auto& worker : group.crew().workers()) {
    const pid_t thread = worker->thread_id();
    if (thread == 0) continue;
    const Worker::Stint stint = worker->stint();
    const TaskProfile* profile = stint ? worker->profile() : nullptr;
    const Duration held = profile ? ReadSteadyClock() - stint.since() : Duration();
    const bool blocked = held >= kLongStint && IsAsleep(thread).value_or(false);
    workers.Add(Json::Object({{"thread", thread},
                              {"state", blocked   ? "blocked"
                                        : profile ? "running"
                                                  : "idle"},
                              {"task", profile ? profile->name() : ""},
                              {"held_s", Seconds(held)}}));
  }
  return workers;
}

Json Groups(ServerCore& /*server*/) {
  Json groups = Json::Array();
  for (size_t i = 0; i < Scheduler::Get().group_count(); ++i) {
    Group& group = Scheduler::Get().group(i);
    const SteadyTime oldest = group.oldest_task();
    groups.Add(Json::Object(
        {{"node", group.plan().node},
         {"cpus", Json::Array(group.plan().cpus)},
         {"planned", group.crew().size()},
         {"active", group.crew().active()},
         {"limit", group.crew().max_size()},
         {"oldest_task_s", oldest == kNever ? 0.0 : Seconds(ReadSteadyClock() - oldest)},
         {"workers", WorkersOf(group)}}));
  }
  return Json::Object({{"groups", groups}});
}

Json Connections(ServerCore& server) {
  Json shown = Json::Array();
  server.VisitConnections(kMaxConnectionsShown, [&](ServerConnection& connection) {
    shown.Add(Json::Object({{"peer", connection.peer().ToString()},
                            {"group", connection.group_index()},
                            {"calls", connection.calls().size()},
                            {"unsent_bytes", connection.backlog()}}));
  });
  return Json::Object({{"open", server.CountConnections().open}, {"connections", shown}});
}

bool LooksSecret(const gflags::CommandLineFlagInfo& flag) {
  constexpr std::string_view kWords[] = {"passw", "secret", "token", "key", "credential"};
  return flag.type == "string" && std::any_of(std::begin(kWords), std::end(kWords), [&](auto word) {
           return flag.name.find(word) != std::string::npos;
         });
}

Json Flags(ServerCore& /*server*/) {
  std::vector<gflags::CommandLineFlagInfo> all;
  gflags::GetAllFlags(&all);
  Json flags = Json::Array();
  for (const gflags::CommandLineFlagInfo& flag : all) {
    flags.Add(Json::Object({{"name", flag.name},
                            {"value", LooksSecret(flag) ? "(hidden)" : flag.current_value},
                            {"set", !flag.is_default},
                            {"help", flag.description}}));
  }
  return Json::Object({{"flags", flags}});
}

Json Calls(ServerCore& /*server*/) {
  Json calls = Json::Array();
  for (const RecentCall& call : ReadRecentCalls()) {
    calls.Add(Json::Object({{"age_s", Seconds(ReadSteadyClock() - call.ended)},
                            {"method", call.method},
                            {"peer", call.peer.ToString()},
                            {"queue_wait_s", Seconds(call.queue_wait)},
                            {"handler_s", Seconds(call.handler)},
                            {"status", NameOfStatus(call.code)},
                            {"text", call.text}}));
  }
  return Json::Object({{"calls", calls}});
}

Json Fibers(ServerCore& /*server*/) {
  using State = FiberCohort::State;
  Json cohorts = Json::Array();
  for (const FiberCohort& cohort : TakeFiberCensus()) {
    const char* state = cohort.state == State::kSuspended ? "waiting"
                        : cohort.state == State::kBlocked ? "blocked"
                                                          : "running";
    cohorts.Add(Json::Object({{"count", cohort.count},
                              {"task", cohort.name},
                              {"state", state},
                              {"stack", Json::Array(cohort.stack)}}));
  }
  return Json::Object({{"fibers", cohorts}});
}

constexpr StatusView kViews[] = {
    {"server", Overview}, {"methods", Methods}, {"groups", Groups}, {"connections", Connections},
    {"flags", Flags},     {"calls", Calls},     {"fibers", Fibers}};

}  // namespace

std::span<const StatusView> StatusViews() { return kViews; }

}  // namespace flare::internal
