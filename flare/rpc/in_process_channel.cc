#include "flare/rpc/in_process_channel.h"

#include <fmt/core.h>

#include <random>
#include <string>

namespace flare {

bool StartInProcess(Server* server, RpcChannel* channel, const RpcChannel::Options& options) {
  std::random_device random;
  const std::string name = fmt::format("unix:@flare-{:08x}{:08x}", random(), random());
  const auto address = EndpointFromString(name);
  if (!address) return false;
  server->ListenOn(*address);
  return server->Start() && channel->Open("flare://" + name, options);
}

}  // namespace flare
