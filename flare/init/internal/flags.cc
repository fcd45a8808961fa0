#include "flare/init/internal/flags.h"

#include <gflags/gflags.h>

#include <map>
#include <string>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/init/override_flag.h"

DEFINE_int32(flare_concurrency_hint, 0,
             "The number of worker threads. 0 means one for each usable CPU.");
DEFINE_int32(flare_scheduling_group_size, 0,
             "The number of workers in a scheduling group. 0 chooses it from the topology.");
DEFINE_bool(flare_numa_aware, false,
            "If this is not given, scheduling groups are bound to NUMA nodes. True also rounds the "
            "workers up until the groups divide evenly among the nodes. False binds nothing.");
DEFINE_int32(flare_max_spare_workers, -1,
             "The most threads to add for handlers that block or compute. -1 means 32 for each "
             "worker, and at least 512. 0 adds none.");
DEFINE_uint64(
    flare_fiber_stack_size, 0,
    "The size of a fiber's stack, in bytes. 0 means 8 MiB, or less if address space is limited.");
DEFINE_bool(
    flare_debug_migrate_fibers, false,
    "Move a fiber to another thread at every wait, to find code that depends on its thread.");
DEFINE_uint32(flare_stall_report_threshold_ms, 1000,
              "Log the stack of a handler that holds its thread for this long. 0 turns that off.");
DEFINE_uint32(flare_rpc_client_max_connections_per_server, 0,
              "How many connections a channel spreads its calls to one server over. 0 means one "
              "for each scheduling group that calls it.");
DEFINE_uint32(flare_rpc_client_default_rpc_timeout_ms, 2000, "The timeout of calls that set none.");
DEFINE_uint64(flare_rpc_client_max_reply_bytes, 67108864, "The largest reply, in bytes.");
DEFINE_string(flare_rpc_client_tls_ca_file, "",
              "A PEM file of the authorities to trust. Empty means the system's.");
DEFINE_string(flare_rpc_client_tls_certificate_file, "",
              "The client's certificate, for mutual TLS.");
DEFINE_string(flare_rpc_client_tls_private_key_file, "",
              "The private key of the client's certificate.");
DEFINE_string(flare_rpc_client_tls_server_name, "",
              "The name to verify in a server's certificate. Empty means the URI's host.");
DEFINE_bool(flare_etcd_tls, false,
            "Use TLS with etcd. Setting any of etcd's other TLS flags implies this.");
DEFINE_string(flare_etcd_tls_ca_file, "",
              "A PEM file of the authorities to trust for etcd. Empty means the system's.");
DEFINE_string(flare_etcd_tls_certificate_file, "",
              "The client's certificate, for mutual TLS with etcd.");
DEFINE_string(flare_etcd_tls_private_key_file, "",
              "The private key of the client's certificate for etcd.");
DEFINE_string(flare_etcd_tls_server_name, "",
              "The name to verify in etcd's certificate. Empty means the member's host.");
DEFINE_string(flare_etcd_user, "", "The user to sign in to etcd as.");
DEFINE_string(flare_etcd_password_file, "", "The file that holds the etcd user's password.");
DEFINE_uint64(flare_server_max_packet_size, 67108864, "The largest request, in bytes.");
DEFINE_uint64(flare_server_max_concurrent_requests, 200000,
              "The most calls that may wait or run. 0 means no limit.");
DEFINE_uint64(flare_server_max_concurrent_connections, 100000,
              "The most open connections. 0 means no limit.");
DEFINE_uint64(flare_server_max_buffered_bytes, 1073741824,
              "The memory for requests and unsent replies, in bytes. 0 means no limit.");
DEFINE_uint32(flare_server_max_request_queueing_delay_ms, 0,
              "Refuse a call that has waited this long to start. 0 means no limit.");
DEFINE_uint32(flare_server_shed_queueing_delay_ms, 100,
              "Once a method has a standing queue, refuse its calls that have waited this long.");
DEFINE_uint32(flare_server_shed_after_ms, 1000,
              "How long all calls of a method must have been waiting too long before any is "
              "refused. 0 turns off shedding and the automatic limit.");
DEFINE_string(flare_server_method_limits, "",
              "Limits of single methods and HTTP paths, like pkg.Service.Get:max_ongoing_requests="
              "100,max_queueing_delay_ms=20;/upload:automatic_limit=off");
DEFINE_uint32(flare_server_request_read_timeout_ms, 60000,
              "The longest time from a request's first byte to its last. 0 means no limit.");
DEFINE_uint32(flare_server_idle_timeout_ms, 900000,
              "Close a connection that has had no call for this long. 0 means never.");
DEFINE_uint32(flare_server_drain_delay_ms, 0,
              "After Stop, fail /readyz but keep serving for this long.");
DEFINE_uint32(flare_server_shutdown_timeout_ms, 20000,
              "After the drain delay, cancel the calls that outlast this.");
DEFINE_string(flare_server_cors_origins, "",
              "The other origins whose web pages may call, separated by commas, like "
              "https://app.example.com,http://localhost:5173. * allows any page, without cookies.");
DEFINE_string(flare_server_admin_address, "",
              "Also serve the built-in pages on this address, such as 0.0.0.0:9090.");
DEFINE_string(flare_server_access_log, "", "The file that gets a line of JSON for each call.");
DEFINE_string(flare_server_inspect_access, "token",
              "Who may see /inspect: token (the admin port, and whoever has the token from the "
              "log), admin_port, loopback, anyone or nobody.");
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
