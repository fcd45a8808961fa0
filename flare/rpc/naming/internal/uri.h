#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/expected.h"
#include "flare/base/status.h"

namespace flare::internal {

class TlsContext;

// "scheme://target". The views point into the text. One of gRPC's own targets, "dns:///host:port"
// or "unix:///path", is the whole target of the scheme "grpc".
struct Uri {
  std::string_view scheme;
  std::string_view target;
  bool tls = false;  // The scheme was "https", or ended in "+tls". It is now the plain one.
  uint16_t default_port = 0;  // For a host without a port. 0 if the scheme has none.
};

Expected<Uri, Status> ParseUri(std::string_view text);

// A URI or a target, fit for logs and errors: "***" stands for any "user:password" before an '@'.
std::string WithoutPassword(std::string_view text);

struct ServerAddress {
  Endpoint endpoint;
  std::string host;  // As it was written, with any port. "localhost" for a Unix socket.
  std::shared_ptr<TlsContext> tls = {};  // Null for plaintext.
  std::vector<Endpoint> fallbacks = {};  // As in NameResolver::Server.
};

// The halves of override_nslb, "naming+balancer", with defaults for those that are left out.
struct Nslb {
  std::string_view naming;
  std::string_view balancer;
};

Nslb ParseNslb(std::string_view text);

}  // namespace flare::internal
