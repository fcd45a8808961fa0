#pragma once

namespace flare::internal {

class ServerCore;

// Has `host` answer the pages that tell about `served`. They are the same server, unless the pages
// have a port of their own. A path that the application has taken stays the application's.
void AddBuiltinPages(ServerCore& served, ServerCore& host);

}  // namespace flare::internal
