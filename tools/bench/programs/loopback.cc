#include "tools/bench/programs/loopback.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace flare::bench {
namespace {

sockaddr_in Loopback(uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}; }

void Enable(const UniqueFd& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

[[noreturn]] void DieOfErrno(std::string_view what) {
  Die(fmt::format("cannot {}: {}", what, strerror(errno)));
}

}  // namespace

void Die(std::string_view why) {
  fmt::print(stderr, "{}: {}\n", program_invocation_short_name, why);
  _Exit(1);
}

UniqueFd Listen(uint16_t port) {
  UniqueFd listener(socket(AF_INET, SOCK_STREAM, 0));
  Enable(listener, SOL_SOCKET, SO_REUSEADDR);
  const sockaddr_in address = Loopback(port);
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    DieOfErrno("listen");
  }
  return listener;
}

UniqueFd Accept(const UniqueFd& listener) {
  UniqueFd peer(accept(listener.get(), nullptr, nullptr));
  if (!peer) DieOfErrno("accept");
  Enable(peer, IPPROTO_TCP, TCP_NODELAY);
  return peer;
}

UniqueFd Connect(uint16_t port) {
  UniqueFd peer(socket(AF_INET, SOCK_STREAM, 0));
  Enable(peer, IPPROTO_TCP, TCP_NODELAY);
  const sockaddr_in address = Loopback(port);
  if (connect(peer.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    DieOfErrno("connect");
  }
  return peer;
}

void WatchInput(const UniqueFd& epoll, int fd, uint64_t key) {
  epoll_event event{EPOLLIN, {.u64 = key}};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) != 0) DieOfErrno("watch a socket");
}

bool SendAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) return false;
    bytes.remove_prefix(sent);
  }
  return true;
}

}  // namespace flare::bench
