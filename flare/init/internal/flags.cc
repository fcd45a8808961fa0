#include "flare/init/internal/flags.h"

#include <gflags/gflags.h>

#include <map>
#include <string>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/init/override_flag.h"

DEFINE_int32(flare_concurrency_hint, 0, "Workers. 0: one for each usable CPU.");
DEFINE_int32(flare_scheduling_group_size, 0, "Workers in a group. 0: chosen from the topology.");
DEFINE_bool(flare_numa_aware, false,
            "If given, round the workers up until the groups divide evenly among the NUMA nodes. "
            "--noflare_numa_aware binds nothing. Without either, groups are bound to nodes.");
DEFINE_int32(flare_max_spare_workers, -1,
             "Threads that may be added for held workers. -1: 32 for each worker, and at least "
             "512.");
DEFINE_uint64(flare_fiber_stack_size, 0,
              "Bytes in a fiber's stack. 0: 8 MiB, or less where address space is limited.");
DEFINE_bool(flare_debug_migrate_fibers, false,
            "Move a fiber to another thread at every wait, to find code that needs its thread.");
DEFINE_uint32(flare_stall_report_threshold_ms, 1000,
              "Log a handler that holds its worker for this long. 0: log none.");
DEFINE_uint32(flare_rpc_client_max_connections_per_server, 0,
              "Connections from a channel to a server. 0: one for each group that calls it.");
DEFINE_uint32(flare_rpc_client_default_rpc_timeout_ms, 2000, "For calls that set no timeout.");
DEFINE_uint64(flare_rpc_client_max_reply_bytes, 67108864, "The largest reply, in bytes.");
DEFINE_string(flare_rpc_client_tls_ca_file, "",
              "Authorities that vouch for servers. Empty: the system's.");
DEFINE_string(flare_rpc_client_tls_certificate_file, "", "For servers that ask who is calling.");
DEFINE_string(flare_rpc_client_tls_private_key_file, "", "The key of that certificate.");
DEFINE_string(flare_rpc_client_tls_server_name, "", "The name to verify. Empty: the URI's host.");
DEFINE_bool(flare_etcd_tls, false, "Use TLS with etcd. Each --flare_etcd_tls_ flag implies it.");
DEFINE_string(flare_etcd_tls_ca_file, "", "Who vouches for etcd. Empty: the system's authorities.");
DEFINE_string(flare_etcd_tls_certificate_file, "", "For an etcd that asks who is calling.");
DEFINE_string(flare_etcd_tls_private_key_file, "", "The key of that certificate.");
DEFINE_string(flare_etcd_tls_server_name, "", "The name to verify. Empty: the member's host.");
DEFINE_string(flare_etcd_user, "", "Who to sign in to etcd as.");
DEFINE_string(flare_etcd_password_file, "", "The file that holds that user's password.");
DEFINE_uint64(flare_server_max_packet_size, 67108864, "The largest request, in bytes.");
DEFINE_uint64(flare_server_max_concurrent_requests, 200000, "Calls that wait or run. 0: no limit.");
DEFINE_uint64(flare_server_max_concurrent_connections, 100000, "Open connections. 0: no limit.");
DEFINE_uint64(flare_server_max_buffered_bytes, 1073741824,
              "Bytes of requests and of unsent replies. 0: no limit.");
DEFINE_uint32(flare_server_max_request_queueing_delay_ms, 0,
              "Refuse a call that has waited this long to start. 0: no limit.");
DEFINE_uint32(flare_server_shed_queueing_delay_ms, 100,
              "While shedding, refuse calls that have waited this long.");
DEFINE_uint32(flare_server_shed_after_ms, 1000,
              "Shed once calls have been waiting too long for this long. 0: never shed, and find "
              "no limits for methods.");
DEFINE_string(flare_server_method_limits, "",
              "Limits of single methods and HTTP paths, like pkg.Service.Get:max_ongoing_requests="
              "100,max_queueing_delay_ms=20;/upload:automatic_limit=off");
DEFINE_uint32(flare_server_request_read_timeout_ms, 60000,
              "From a request's first byte to its last. 0: no limit.");
DEFINE_uint32(flare_server_idle_timeout_ms, 900000,
              "Close a connection that has had no call for this long. 0: never.");
DEFINE_uint32(flare_server_drain_delay_ms, 0,
              "On Stop, fail /readyz but go on serving for this long.");
DEFINE_uint32(flare_server_shutdown_timeout_ms, 20000,
              "After the drain delay, cancel the calls that outlast this.");
DEFINE_string(flare_server_cors_origins, "",
              "The other origins whose web pages may call, with commas between them, like "
              "https://app.example.com,http://localhost:5173. * is any, without cookies.");
DEFINE_string(flare_server_admin_address, "",
              "Also serve the built-in pages on this address, such as 0.0.0.0:9090.");
DEFINE_string(flare_server_access_log, "", "The file that gets a line of JSON for each call.");
DEFINE_string(flare_server_inspect_access, "token",
              "Who gets /inspect: token (the admin port, and whoever has the token in the log), "
              "admin_port, loopback, anyone or nobody.");
DEFINE_bool(flare_server_inspect_can_call, false, "Give /inspect a form that calls methods.");

namespace flare::internal {
namespace {

std::map<std::string, std::string>& Overrides() {
  static std::map<std::string, std::string> overrides;
  return overrides;
}

std::optional<Server::InspectAccess> InspectAccessNamed(const std::string& name) {
  if (name == "token") return Server::InspectAccess::kToken;
  if (name == "nobody") return Server::InspectAccess::kNobody;
  if (name == "loopback") return Server::InspectAccess::kLoopback;
  if (name == "admin_port") return Server::InspectAccess::kAdminPort;
  if (name == "anyone") return Server::InspectAccess::kAnyone;
  return std::nullopt;
}

bool IsInspectAccess(const char* /*flag*/, const std::string& name) {
  return InspectAccessNamed(name).has_value();
}
DEFINE_validator(flare_server_inspect_access, IsInspectAccess);

bool IsSet(const char* flag) { return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

#define FLARE_READ_FLAG(flag, option) \
  if (IsSet(#flag)) (option) = static_cast<std::decay_t<decltype(option)>>(FLAGS_##flag)

EtcdOptions ReadEtcdFlags() {
  EtcdOptions etcd{.user = FLAGS_flare_etcd_user, .password_file = FLAGS_flare_etcd_password_file};
  const TlsClientOptions tls{FLAGS_flare_etcd_tls_ca_file, FLAGS_flare_etcd_tls_certificate_file,
                             FLAGS_flare_etcd_tls_private_key_file,
                             FLAGS_flare_etcd_tls_server_name};
  const std::string given =
      tls.ca_file + tls.certificate_file + tls.private_key_file + tls.server_name;
  if (FLAGS_flare_etcd_tls || !given.empty()) etcd.tls = tls;
  return etcd;
}

bool under_start = false;

}  // namespace

FlagOverride::FlagOverride(const char* name, std::string value) {
  Overrides()[name] = std::move(value);
}

void ApplyFlagOverrides() {
  for (const auto& [name, value] : Overrides()) {
    const bool set = !gflags::SetCommandLineOption(name.c_str(), value.c_str()).empty();
    FLARE_CHECK(set, "FLARE_OVERRIDE_FLAG: there is no flag {} that takes \"{}\"", name, value);
  }
}

void ReadFlags(Runtime::Options* runtime, ClientDefaults* client) {
  under_start = true;
  FLARE_READ_FLAG(flare_concurrency_hint, runtime->concurrency_hint);
  FLARE_READ_FLAG(flare_scheduling_group_size, runtime->scheduling_group_size);
  FLARE_READ_FLAG(flare_numa_aware, runtime->numa_aware);
  FLARE_READ_FLAG(flare_max_spare_workers, runtime->max_spare_workers);
  FLARE_READ_FLAG(flare_fiber_stack_size, runtime->fiber_stack_size);
  FLARE_READ_FLAG(flare_debug_migrate_fibers, runtime->debug_migrate_fibers);
  FLARE_READ_FLAG(flare_stall_report_threshold_ms, runtime->stall_report_threshold);
  FLARE_READ_FLAG(flare_rpc_client_max_connections_per_server, client->max_connections_per_server);
  FLARE_READ_FLAG(flare_rpc_client_default_rpc_timeout_ms, client->timeout);
  FLARE_READ_FLAG(flare_rpc_client_max_reply_bytes, client->max_reply_bytes);
  client->tls.ca_file = FLAGS_flare_rpc_client_tls_ca_file;
  client->tls.certificate_file = FLAGS_flare_rpc_client_tls_certificate_file;
  client->tls.private_key_file = FLAGS_flare_rpc_client_tls_private_key_file;
  client->tls.server_name = FLAGS_flare_rpc_client_tls_server_name;
  client->etcd = ReadEtcdFlags();
}

bool UnderStart() { return under_start; }

void ReadServerFlags(Server::Options* server) {
  if (!under_start) return;
  FLARE_READ_FLAG(flare_server_max_packet_size, server->maximum_packet_size);
  FLARE_READ_FLAG(flare_server_max_concurrent_requests, server->max_concurrent_requests);
  FLARE_READ_FLAG(flare_server_max_concurrent_connections, server->max_concurrent_connections);
  FLARE_READ_FLAG(flare_server_max_buffered_bytes, server->max_buffered_bytes);
  if (IsSet("flare_server_max_request_queueing_delay_ms")) {
    server->max_request_queueing_delay =
        std::chrono::milliseconds(FLAGS_flare_server_max_request_queueing_delay_ms);
  }
  FLARE_READ_FLAG(flare_server_shed_queueing_delay_ms, server->shed_queueing_delay);
  FLARE_READ_FLAG(flare_server_shed_after_ms, server->shed_after);
  FLARE_READ_FLAG(flare_server_request_read_timeout_ms, server->request_read_timeout);
  FLARE_READ_FLAG(flare_server_idle_timeout_ms, server->idle_timeout);
  FLARE_READ_FLAG(flare_server_drain_delay_ms, server->drain_delay);
  FLARE_READ_FLAG(flare_server_shutdown_timeout_ms, server->shutdown_timeout);
  if (IsSet("flare_server_cors_origins")) {
    server->cors_origins.clear();
    for (const std::string_view origin : Split(FLAGS_flare_server_cors_origins, ',')) {
      if (!Trim(origin).empty()) server->cors_origins.emplace_back(Trim(origin));
    }
  }
  FLARE_READ_FLAG(flare_server_admin_address, server->admin_address);
  FLARE_READ_FLAG(flare_server_access_log, server->access_log);
  FLARE_READ_FLAG(flare_server_inspect_can_call, server->inspect_can_call);
  const auto access = InspectAccessNamed(FLAGS_flare_server_inspect_access);
  if (access && IsSet("flare_server_inspect_access")) server->inspect_access = *access;
}

std::string_view MethodLimitsFlag() {
  return under_start ? FLAGS_flare_server_method_limits : std::string_view();
}

}  // namespace flare::internal
