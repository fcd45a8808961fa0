#include "flare/io/internal/socket.h"

#include <fmt/core.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <string>

#include "flare/base/internal/system_calls.h"

namespace flare::internal {
namespace {

Status Failure(const char* action, const Endpoint& address) {
  const int error = errno;
  return Status(error,
                fmt::format("cannot {} {}: {}", action, address.ToString(), ErrnoText(error)));
}

void SetOption(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof value);
}

// A peer that has lost its power or its network sends no FIN. Keep-alive finds that out on a quiet
// connection, and the user timeout on one with data under way.
void WatchForVanishing(int fd) {
  constexpr int kQuietSeconds = 60;  // Less than it takes most NAT gateways to forget a flow.
  constexpr int kProbePeriodSeconds = 10;
  constexpr int kGiveUpMilliseconds = 120'000;
  SetOption(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(fd, IPPROTO_TCP, TCP_KEEPIDLE, kQuietSeconds);
  SetOption(fd, IPPROTO_TCP, TCP_KEEPINTVL, kProbePeriodSeconds);
  SetOption(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, kGiveUpMilliseconds);
}

// Accepted sockets inherit the options of their listener.
UniqueFd NewSocket(const Endpoint& address) {
  UniqueFd fd(System().socket(address.Family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd || address.Family() == AF_UNIX) return fd;
  SetOption(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  WatchForVanishing(fd.get());
  return fd;
}

// Empty unless it is a Unix address outside the abstract namespace.
std::string FileOf(const Endpoint& address) {
  constexpr size_t kPathAt = offsetof(sockaddr_un, sun_path);
  if (address.Family() != AF_UNIX || address.Length() <= kPathAt) return {};
  const char* path = reinterpret_cast<const sockaddr_un*>(address.Get())->sun_path;
  return {path, strnlen(path, address.Length() - kPathAt)};
}

bool IsStaleSocketFile(const Endpoint& address) {
  struct stat file {};
  if (lstat(FileOf(address).c_str(), &file) != 0 || !S_ISSOCK(file.st_mode)) return false;
  const auto probe = ConnectSocket(address);
  return !probe && probe.error().code() == ECONNREFUSED;
}

}  // namespace

Expected<UniqueFd, Status> BindSocket(const Endpoint& address) {
  if (IsStaleSocketFile(address)) UnlinkSocketFile(address);
  UniqueFd fd = NewSocket(address);
  if (!fd) return Failure("listen on", address);
  SetOption(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(fd.get(), address.Get(), address.Length()) != 0) return Failure("listen on", address);
  return fd;
}

Expected<UniqueFd, Status> ConnectSocket(const Endpoint& peer) {
  UniqueFd fd = NewSocket(peer);
  if (!fd) return Failure("connect to", peer);
  if (System().connect(fd.get(), peer.Get(), peer.Length()) != 0 && errno != EINPROGRESS &&
      errno != EINTR) {
    return Failure("connect to", peer);
  }
  return fd;
}

Endpoint LocalAddressOf(int fd) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  getsockname(fd, reinterpret_cast<sockaddr*>(&address), &length);
  return {reinterpret_cast<sockaddr*>(&address), length};
}

int TakeSocketError(int fd) {
  int error = 0;
  socklen_t length = sizeof error;
  return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? error : errno;
}

size_t UndeliveredBytes(int fd) {
  int bytes = 0;
  return ioctl(fd, SIOCOUTQ, &bytes) == 0 && bytes > 0 ? bytes : 0;
}

// The user timeout also ends a connection whose probes of a closed window are all answered. Without
// it, the kernel counts those that are not: 6 of keep-alive, or 15 with data under way. The latter
// take a quarter of an hour, or two minutes from Linux 6.15 on, where their interval can be capped.
void TolerateClosedWindow(int fd) {
  constexpr int kTcpRtoMaxMs = 44;  // Older headers lack it.
  SetOption(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
  SetOption(fd, IPPROTO_TCP, TCP_KEEPCNT, 6);
  SetOption(fd, IPPROTO_TCP, kTcpRtoMaxMs, 10'000);
}

void UnlinkSocketFile(const Endpoint& address) {
  if (const std::string file = FileOf(address); !file.empty()) unlink(file.c_str());
}

void ResetOnClose(int fd) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace flare::internal
