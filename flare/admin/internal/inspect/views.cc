#include "flare/admin/internal/inspect/views.h"

#include <gflags/gflags.h>
#include <google/protobuf/util/json_util.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <set>
#include <string>
#include <vector>

#include "flare/admin/internal/inspect/views.pb.h"
#include "flare/admin/internal/memory_use.h"
#include "flare/base/internal/secret.h"
#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/diagnosis/fiber_census.h"
#include "flare/fiber/internal/monitor/kernel_thread.h"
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

std::string Overview(ServerCore& host, const HttpRequest& /*request*/) {
  inspect::Server view;
  std::set<std::string> names;
  view.set_ready(true);
  for (ServerCore* server : host.subjects()) {
    const std::string& given = server->options().service_name;
    const std::string name = ToPrintable(given.empty() ? program_invocation_short_name : given);
    if (names.insert(name).second)
      view.set_name(view.name() + (names.size() > 1 ? ", " : "") + name);
    view.set_ready(view.ready() && server->ready() && !server->stopping());
    view.set_connections(view.connections() + server->CountConnections().open);
    view.set_calls_in_flight(view.calls_in_flight() + server->admission().calls().taken());
  }
  view.set_pid(getpid());
  view.set_resident_bytes(ReadMemoryUse().value_or(MemoryUse()).resident_bytes);
  // The form calls the port that it came from.
  if (host.options().inspect_can_call) {
    for (const auto& method : host.methods().Names())
      view.add_callable_methods(ToPrintable(method));
  }
  return ToJson(view);
}

void AddWorkers(Group& group, inspect::Groups::Group& view) {
  for (const auto& worker : group.crew().workers()) {
    const pid_t thread = worker->thread_id();
    if (thread == 0) continue;
    const Worker::Stint stint = worker->stint();
    const TaskProfile* profile = stint ? worker->profile() : nullptr;
    const Duration held = profile ? ReadSteadyClock() - stint.since() : Duration();
    const bool blocked = held >= kLongStint && IsAsleep(thread).value_or(false);
    auto& row = *view.add_workers();
    row.set_thread(thread);
    row.set_state(blocked ? "blocked" : profile ? "running" : "idle");
    if (profile) row.set_task(ToPrintable(profile->name()));
    row.set_held_s(Seconds(held));
  }
}

std::string Groups(ServerCore& /*host*/, const HttpRequest& /*request*/) {
  inspect::Groups view;
  for (size_t i = 0; i < Scheduler::Get().group_count(); ++i) {
    Group& group = Scheduler::Get().group(i);
    const SteadyTime oldest = group.oldest_task();
    auto& row = *view.add_groups();
    row.set_node(group.plan().node);
    for (const int cpu : group.plan().cpus) row.add_cpus(cpu);
    row.set_planned(group.crew().size());
    row.set_active(group.crew().active());
    row.set_limit(group.crew().max_size());
    if (oldest != kNever) row.set_oldest_task_s(Seconds(ReadSteadyClock() - oldest));
    AddWorkers(group, row);
  }
  return ToJson(view);
}

std::string Connections(ServerCore& host, const HttpRequest& /*request*/) {
  inspect::Connections view;
  const auto add_row = [&](ServerConnection& connection) {
    auto& row = *view.add_connections();
    row.set_peer(ToPrintable(connection.peer().ToString()));
    row.set_group(connection.group_index());
    row.set_calls(connection.calls().size());
    row.set_unsent_bytes(static_cast<double>(connection.backlog()));
  };
  for (ServerCore* server : host.subjects()) {
    view.set_open(view.open() + server->CountConnections().open);
    server->VisitConnections(kMaxConnectionsShown / host.subjects().size(), add_row);
  }
  return ToJson(view);
}

bool IsBeside(const gflags::CommandLineFlagInfo& flag, const char* other_name) {
  gflags::CommandLineFlagInfo other;
  return gflags::GetCommandLineFlagInfo(other_name, &other) && other.filename == flag.filename;
}

// Any string may hold a secret, whatever it is called. Our own flags and glog's are known not to.
bool IsHarmless(const gflags::CommandLineFlagInfo& flag, const ServerCore& host) {
  const auto shows = [&](const ServerCore* server) {
    const std::vector<std::string>& shown = server->options().inspect_shown_flags;
    return std::ranges::find(shown, flag.name) != shown.end();
  };
  return flag.type == "bool" || (flag.type != "string" && !NamesSecret(flag.name)) ||
         IsBeside(flag, "flare_concurrency_hint") || IsBeside(flag, "log_dir") ||
         std::ranges::any_of(host.subjects(), shows);
}

std::string Flags(ServerCore& host, const HttpRequest& /*request*/) {
  std::vector<gflags::CommandLineFlagInfo> all;
  gflags::GetAllFlags(&all);
  inspect::Flags view;
  for (const gflags::CommandLineFlagInfo& flag : all) {
    auto& row = *view.add_flags();
    row.set_name(flag.name);
    row.set_value(IsHarmless(flag, host) ? ToPrintable(flag.current_value) : "(hidden)");
    row.set_set(!flag.is_default);
    row.set_help(ToPrintable(flag.description));
  }
  return ToJson(view);
}

std::string Calls(ServerCore& /*host*/, const HttpRequest& /*request*/) {
  inspect::Calls view;
  for (const RecentCall& call : ReadRecentCalls()) {
    auto& row = *view.add_calls();
    row.set_age_s(Seconds(ReadSteadyClock() - call.ended));
    row.set_method(ToPrintable(call.method));
    row.set_peer(ToPrintable(call.peer.ToString()));
    row.set_queue_wait_s(Seconds(call.queue_wait));
    row.set_handler_s(Seconds(call.handler));
    row.set_status(NameOfStatus(call.code));
    row.set_text(ToPrintable(call.text));
    row.set_trace_id(ToPrintable(call.trace_id));
  }
  return ToJson(view);
}

std::string Fibers(ServerCore& /*host*/, const HttpRequest& /*request*/) {
  using State = FiberCohort::State;
  inspect::Fibers view;
  for (const FiberCohort& cohort : TakeFiberCensus()) {
    auto& row = *view.add_fibers();
    row.set_count(cohort.count);
    row.set_task(ToPrintable(cohort.name));
    row.set_state(cohort.state == State::kSuspended ? "waiting"
                  : cohort.state == State::kBlocked ? "blocked"
                                                    : "running");
    for (const std::string& frame : cohort.stack) row.add_stack(ToPrintable(frame));
  }
  return ToJson(view);
}

constexpr StatusView kViews[] = {
    {"server", Overview},       {"methods", MethodsView}, {"history", HistoryView},
    {"channels", ChannelsView}, {"groups", Groups},       {"connections", Connections},
    {"flags", Flags},           {"calls", Calls},         {"fibers", Fibers}};

}  // namespace

std::string ToJson(const google::protobuf::Message& view) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(view, &json, options);
  if (!status.ok()) FLARE_LOG_WARNING_EVERY_SECOND("/inspect: {}", status.ToString());
  return json;
}

std::span<const StatusView> StatusViews() { return kViews; }

}  // namespace flare::internal
