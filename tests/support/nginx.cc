#include "tests/support/nginx.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "flare/base/internal/unique_fd.h"
#include "flare/base/logging.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

// One process, so that nothing outlives the test. It writes only below its prefix.
constexpr std::string_view kConfiguration = R"(
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
  access_log off;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path fastcgi;
  scgi_temp_path scgi;
  uwsgi_temp_path uwsgi;
  upstream servers {{ {} {} }}
  server {{
    listen {} {};
    {}
    location / {{ {}://servers; }}
  }}
}}
)";

std::filesystem::path NewFolder() {
  std::string path = std::filesystem::temp_directory_path() / "flare-nginx-XXXXXX";
  FLARE_CHECK(mkdtemp(path.data()) != nullptr);
  return path;
}

// Debian keeps it outside an ordinary user's PATH.
std::string Program() { return access("/usr/sbin/nginx", X_OK) == 0 ? "/usr/sbin/nginx" : "nginx"; }

bool Listens(const Endpoint& address) {
  const internal::UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return connect(fd.get(), address.Get(), address.Length()) == 0;
}

}  // namespace

Nginx::Nginx(const Options& options)
    : address_(EndpointFromIpv4(OwnLoopbackIp(), UnusedPort())), folder_(NewFolder()) {
  std::string servers;
  for (const Endpoint& server : options.servers) servers += "server " + server.ToString() + ";";
  const bool grpc = options.pass == Pass::kGrpc;
  std::ofstream(folder_ / "nginx.conf") << fmt::format(
      kConfiguration, servers, options.upstream_directives, address_.ToString(),
      grpc ? "http2" : "", options.directives, grpc ? "grpc_pass grpc" : "proxy_pass http");
  process_.emplace(
      std::vector<std::string>{Program(), "-p", folder_, "-c", "nginx.conf", "-e", "stderr"});
  FLARE_CHECK(Eventually([this] { return Listens(address_); }), "nginx did not start");
}

Nginx::~Nginx() {
  process_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace flare::test
