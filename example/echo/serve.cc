#include "example/echo/serve.h"

#include <fmt/core.h>
#include <gflags/gflags.h>

#include "flare/base/logging.h"
#include "flare/init.h"
#include "flare/rpc/naming/etcd_registration.h"

DEFINE_string(ip, "127.0.0.1", "The IPv4 or IPv6 address to listen on.");
DEFINE_uint32(port, 5567, "The port to listen on.");
DEFINE_string(tls_certificate_file, "", "Speak only TLS, with this certificate and its chain.");
DEFINE_string(tls_private_key_file, "", "The key of that certificate.");
DEFINE_string(tls_client_ca_file, "", "Admit only clients that these authorities vouch for.");
DEFINE_string(etcd, "", "Where to register: etcd and a name, like 10.0.0.1:2379/services/echo.");
DEFINE_uint32(etcd_ttl_s, 10, "For how long etcd lists this server after it has died.");

namespace example {

int ServeUntilQuit(flare::Server& server) {
  const bool ipv6 = FLAGS_ip.find(':') != std::string::npos;
  const std::string host = ipv6 ? "[" + FLAGS_ip + "]" : FLAGS_ip;
  const auto address = flare::EndpointFromString(fmt::format("{}:{}", host, FLAGS_port));
  if (!address) {
    FLARE_LOG_ERROR("--ip={} and --port={} do not make an address.", FLAGS_ip, FLAGS_port);
    return 2;
  }
  const flare::TlsServerOptions tls{.certificate_file = FLAGS_tls_certificate_file,
                                    .private_key_file = FLAGS_tls_private_key_file,
                                    .client_ca_file = FLAGS_tls_client_ca_file};
  const bool plain =
      tls.certificate_file.empty() && tls.private_key_file.empty() && tls.client_ca_file.empty();
  const flare::Endpoint bound = plain ? server.ListenOn(*address) : server.ListenOn(*address, tls);
  if (!server.Start()) return 1;

  std::unique_ptr<flare::EtcdRegistration> registration;
  if (!FLAGS_etcd.empty() && !flare::CheckForQuitSignal()) {
    flare::EtcdRegistration::Options options;
    options.ttl = std::chrono::seconds(FLAGS_etcd_ttl_s);
    auto started = flare::EtcdRegistration::Start(FLAGS_etcd, bound, options);
    if (!started) {
      FLARE_LOG_ERROR("Cannot register with --etcd: {}", started.error().message());
      return 2;
    }
    registration = std::move(*started);
  }

  flare::WaitForQuitSignal();
  registration.reset();  // First, so that clients stop picking this server.
  server.Stop();
  server.Join();
  return 0;
}

}  // namespace example
