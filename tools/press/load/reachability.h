// The servers behind a URI, one by one. The runtime must be running.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/expected.h"
#include "flare/rpc/naming/name_resolver.h"
#include "flare/rpc/rpc_channel.h"

namespace flare::press {

// Refuses unless a channel to `uri` opens, and has a server.
Expected<std::vector<NameResolver::Server>> FindServers(std::string_view uri,
                                                        const std::string& override_nslb);

// Whether each accepts a connection within a second and a half. It makes no call.
Status CheckReachable(const std::vector<NameResolver::Server>& servers);

// A channel to that address alone, which still calls it by its host's name, as TLS needs.
Expected<std::unique_ptr<RpcChannel>> OpenChannelTo(const NameResolver::Server& server,
                                                    std::string_view scheme);

}  // namespace flare::press
