#pragma once

#include "flare/rpc/server.h"

namespace example {

// Serves on --ip and --port until a signal comes. Returns the exit status.
int ServeUntilQuit(flare::Server& server);

}  // namespace example
