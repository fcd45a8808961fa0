#include "tools/press/load/reachability.h"

#include <sys/socket.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "flare/base/internal/unique_fd.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/naming/internal/uri.h"
#include "tools/press/text.h"

namespace flare::press {
namespace {

// Long enough for one lost SYN, which the kernel sends again after a second.
constexpr timeval kPatience = {.tv_sec = 1, .tv_usec = 500'000};

Status Connect(const Endpoint& address) {
  const internal::UniqueFd fd(socket(address.Family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (fd.get() >= 0 &&
      setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &kPatience, sizeof kPatience) == 0 &&
      connect(fd.get(), address.Get(), address.Length()) == 0) {
    return {};
  }
  const int error = errno == EINPROGRESS || errno == EAGAIN ? ETIMEDOUT : errno;
  return Refusal("cannot reach {}: {}", address.ToString(), std::generic_category().message(error));
}

// The first of its addresses that accepts a connection.
Expected<Endpoint> Reach(const NameResolver::Server& server) {
  Status status = Connect(server.address);
  if (status.ok()) return server.address;
  for (const Endpoint& address : server.fallbacks) {
    if (Connect(address).ok()) return address;
  }
  return status;
}

// Its target is an address, a line feed, and the name of its host.
class OneServer final : public NameResolver {
 public:
  explicit OneServer(Server server) : server_(std::move(server)) {}

  static Expected<std::unique_ptr<NameResolver>> New(std::string_view target) {
    const size_t end = target.rfind('\n');
    const auto address = EndpointFromString(target.substr(0, end));
    if (!address) return Refusal("cannot read the address {}", target.substr(0, end));
    return std::make_unique<OneServer>(Server{*address, std::string(target.substr(end + 1))});
  }

  Expected<Answer> Resolve() override { return Answer{{server_}, Answer::kForever}; }

 private:
  const Server server_;
};

}  // namespace

Expected<std::vector<NameResolver::Server>> FindServers(std::string_view uri,
                                                        const std::string& override_nslb) {
  RpcChannel channel;
  if (!channel.Open(uri, {.override_nslb = override_nslb})) return channel.GetOpenStatus();
  const internal::Uri parsed = *internal::ParseUri(uri);
  const auto resolver = internal::NewNameResolver(internal::ParseNslb(override_nslb).naming,
                                                  {parsed.target, "", parsed.default_port});
  if (!resolver) return resolver.error();
  auto answer = (*resolver)->Resolve();
  if (!answer) return answer.error();
  if (!answer->servers.empty()) return std::move(answer->servers);
  if (!answer->why_empty.empty()) return Refusal("{}", answer->why_empty);
  return Refusal("{} lists no server", internal::WithoutPassword(uri));
}

Status CheckReachable(const std::vector<NameResolver::Server>& servers) {
  for (const auto& server : servers) {
    if (const auto reached = Reach(server); !reached) return reached.error();
  }
  return {};
}

Expected<std::unique_ptr<RpcChannel>> OpenChannelTo(const NameResolver::Server& server,
                                                    std::string_view scheme) {
  constexpr const char* kNaming = "one_server";
  RegisterNameResolver(kNaming, OneServer::New);  // Only the first time has an effect.
  auto channel = std::make_unique<RpcChannel>();
  const auto address = server.fallbacks.empty() ? server.address : Reach(server);
  if (!address) return address.error();
  const std::string uri = fmt::format("{}://{}\n{}", scheme, address->ToString(), server.host);
  if (!channel->Open(uri, {.override_nslb = kNaming})) return channel->GetOpenStatus();
  return channel;
}

}  // namespace flare::press
