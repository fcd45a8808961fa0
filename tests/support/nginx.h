#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "flare/base/endpoint.h"
#include "tests/support/child_process.h"

namespace flare::test {

// A real nginx in front of servers, on a loopback port and in a folder of its own. It accepts
// connections once the constructor has returned. What is not given here is nginx's default.
class Nginx {
 public:
  enum class Pass : uint8_t {
    kProxy,  // proxy_pass: HTTP/1.1 from clients, and HTTP/1.0 to the servers.
    kGrpc,   // grpc_pass: HTTP/2 on both sides.
  };

  struct Options {
    Pass pass = Pass::kProxy;
    std::vector<Endpoint> servers = {};
    // More directives, for the `server` block, such as "keepalive_requests 10;", and for the
    // `upstream` block, such as "keepalive 8;".
    std::string directives = {};
    std::string upstream_directives = {};
  };

  explicit Nginx(const Options& options);
  ~Nginx();

  const Endpoint& address() const { return address_; }
  std::string Uri(const std::string& scheme) const { return scheme + "://" + address_.ToString(); }

 private:
  const Endpoint address_;
  const std::filesystem::path folder_;
  std::optional<ChildProcess> process_;
};

}  // namespace flare::test
