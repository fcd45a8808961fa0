#include "flare/rpc/in_process_channel.h"

#include "flare/io/internal/listener.h"

namespace flare {

bool StartInProcess(Server* server, RpcChannel* channel, const RpcChannel::Options& options) {
  const Endpoint address = server->ListenOn(internal::NewMemoryAddress());
  return server->Start() && channel->Open("flare://" + address.ToString(), options);
}

}  // namespace flare
