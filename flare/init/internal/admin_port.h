#pragma once

#include "flare/base/status.h"

namespace flare::internal {

class ServerCore;

// For a server that is starting: has its built-in pages, /settings and its admin handlers served at
// its admin_address, if it has one, until it is joined. Servers that name the same port share it.
Status OpenAdminPort(ServerCore& server);

}  // namespace flare::internal
