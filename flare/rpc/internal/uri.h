#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/expected.h"
#include "flare/base/status.h"

namespace flare::internal {

// "scheme://target". The views point into the text.
struct Uri {
  std::string_view scheme;
  std::string_view target;
};

Expected<Uri, Status> ParseUri(std::string_view text);

struct ServerAddress {
  Endpoint endpoint;
  std::string host;  // As it was written, with its port. "localhost" for a Unix socket.
};

// Reads addresses that are separated by commas. A host name is looked up, once, and stands for its
// first address.
Expected<std::vector<ServerAddress>, Status> ResolveAddressList(std::string_view list);

}  // namespace flare::internal
