// What can be changed while the program runs: the log level, the limits of servers, and LiveFlags.
// Each goes by the name of its flag.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "flare/rpc/http_handler.h"

namespace flare::internal {

class ServerCore;

// GET lists them as lines of "name=value". PUT takes one such line, and logs the change. A limit
// changes in all of `servers`, which must outlive the page.
std::unique_ptr<HttpHandler> NewSettingsPage(std::vector<ServerCore*> servers);

std::vector<std::string> NamesOfLiveFlags();

}  // namespace flare::internal
