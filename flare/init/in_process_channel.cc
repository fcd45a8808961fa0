#include "flare/rpc/in_process_channel.h"

#include <memory>
#include <string>

#include "flare/io/internal/listener.h"
#include "flare/rpc/internal/url_client/host_pool.h"

namespace flare {
namespace internal {

// Leads channels and clients to an address in memory.
class InProcess {
 public:
  static bool Open(const std::string& address, const RpcChannel::Options& options,
                   RpcChannel* channel) {
    if (!channel->Open("flare://" + address, options)) return false;
    channel->http_channel_ = std::make_shared<Channel>("http://" + address, options);
    return true;
  }

  static void Open(const std::string& address, HttpClient* client) {
    client->hosts_ = std::make_shared<HostPool>(client->hosts_->options(), "http://" + address);
  }
};

}  // namespace internal

bool StartInProcess(Server* server, RpcChannel* channel, const RpcChannel::Options& options) {
  const Endpoint address = server->ListenOn(internal::NewMemoryAddress());
  return server->Start() && internal::InProcess::Open(address.ToString(), options, channel);
}

bool StartInProcess(Server* server, HttpClient* client) {
  const Endpoint address = server->ListenOn(internal::NewMemoryAddress());
  internal::InProcess::Open(address.ToString(), client);
  return server->Start();
}

}  // namespace flare
