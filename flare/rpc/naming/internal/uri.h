#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "flare/base/endpoint.h"
#include "flare/base/expected.h"
#include "flare/base/status.h"

namespace flare::internal {

class TlsContext;

// "scheme://target". The views point into the text.
struct Uri {
  std::string_view scheme;
  std::string_view target;
  bool tls = false;  // The scheme was "https", or ended in "+tls". It is now the plain one.
};

Expected<Uri, Status> ParseUri(std::string_view text);

struct ServerAddress {
  Endpoint endpoint;
  std::string host;  // As it was written, with its port. "localhost" for a Unix socket.
  std::shared_ptr<TlsContext> tls = {};  // Null for plaintext.
};

// The halves of override_nslb, "naming+balancer", with defaults for those that are left out.
struct Nslb {
  std::string_view naming;
  std::string_view balancer;
};

Nslb ParseNslb(std::string_view text);

}  // namespace flare::internal
