#pragma once

namespace flare::internal {

class ServerCore;

// Has `host` serve /inspect and its views of `served`, to the peers that `served` allows.
void AddStatusPage(ServerCore& served, ServerCore& host);

}  // namespace flare::internal
