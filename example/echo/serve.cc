#include "example/echo/serve.h"

#include <fmt/core.h>
#include <gflags/gflags.h>

#include "flare/base/logging.h"
#include "flare/init.h"

DEFINE_string(ip, "127.0.0.1", "The IPv4 or IPv6 address to listen on.");
DEFINE_uint32(port, 5567, "The port to listen on.");

namespace example {

int ServeUntilQuit(flare::Server& server) {
  const bool ipv6 = FLAGS_ip.find(':') != std::string::npos;
  const std::string host = ipv6 ? "[" + FLAGS_ip + "]" : FLAGS_ip;
  const auto address = flare::EndpointFromString(fmt::format("{}:{}", host, FLAGS_port));
  if (!address) {
    FLARE_LOG_ERROR("--ip={} and --port={} do not make an address.", FLAGS_ip, FLAGS_port);
    return 2;
  }
  server.ListenOn(*address);
  if (!server.Start()) return 1;
  flare::WaitForQuitSignal();
  server.Stop();
  server.Join();
  return 0;
}

}  // namespace example
