#include "tools/press/reachability.h"

#include <sys/socket.h>

#include <cerrno>
#include <system_error>

#include "flare/base/internal/unique_fd.h"
#include "flare/rpc/internal/uri.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/rpc_channel.h"
#include "tools/press/refusal.h"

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

}  // namespace

Status CheckReachable(std::string_view uri, const std::string& override_nslb) {
  RpcChannel channel;
  if (!channel.Open(uri, {.override_nslb = override_nslb})) return channel.GetOpenStatus();
  const auto resolver = internal::NewNameResolver(internal::ParseNslb(override_nslb).naming,
                                                  {internal::ParseUri(uri)->target, ""});
  if (!resolver) return resolver.error();
  const auto answer = (*resolver)->Resolve();
  if (!answer) return answer.error();
  if (answer->servers.empty()) return Refusal("{} lists no server", uri);
  for (const auto& server : answer->servers) {
    if (Status status = Connect(server.address); !status.ok()) return status;
  }
  return {};
}

}  // namespace flare::press
