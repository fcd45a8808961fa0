#include "flare/io/internal/socket_listener.h"

#include <fmt/core.h>
#include <sys/epoll.h>

#include <cerrno>
#include <chrono>
#include <climits>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/io/internal/socket.h"

namespace flare::internal {
namespace {

constexpr int kAcceptsPerTurn = 16;    // About 10 us each, and calls wait behind them.
constexpr int kAcceptsAtClose = 4096;  // The kernel's default for the length of its queue.
constexpr std::chrono::milliseconds kRetryAfter{50};

}  // namespace

SocketListener::SocketListener(UniqueFd bound)
    : Listener(LocalAddressOf(bound.get())), fd_(std::move(bound)) {}

SocketListener::~SocketListener() {
  UnlinkSocketFile(address());
  if (!registered_ || removed_.WaitUntil({})) return;
  registration_.Raise(kClose);
  removed_.Wait();
}

Status SocketListener::Start(Acceptor acceptor) {
  acceptor_ = std::move(acceptor);
  int error = listen(fd_.get(), INT_MAX) == 0 ? 0 : errno;  // Capped at net.core.somaxconn.
  if (error == 0) {
    registration_ = CurrentGroup().poller().Add(this);
    registered_ = true;
    error = registration_.Watch(fd_.get(), EPOLLIN);
  }
  if (error == 0) return {};
  return Status(error,
                fmt::format("cannot listen on {}: {}", address().ToString(), ErrnoText(error)));
}

void SocketListener::OnEvents(uint32_t events) {
  if (!(events & (kClose | kShutdown))) {
    if (Accept(kAcceptsPerTurn)) registration_.Raise(EPOLLIN);
    return;
  }
  if (!(events & kShutdown)) Accept(kAcceptsAtClose);
  Cancel();
  registration_.Remove(fd_.get());
  fd_ = {};
  removed_.Wake();
}

void SocketListener::OnExpired() { registration_.Raise(EPOLLIN); }

bool SocketListener::Accept(int most) {
  for (int i = 0; i < most; ++i) {
    sockaddr_storage storage{};
    auto* peer = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof storage;
    UniqueFd fd(System().accept4(fd_.get(), peer, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd) {
      acceptor_(std::move(fd), Endpoint(peer, length));
      continue;
    }
    const int error = errno;
    if (error == EAGAIN) return false;
    if (error == EINTR || error == ECONNABORTED) continue;
    FLARE_LOG_WARNING_EVERY_SECOND("Cannot accept connections on {}: {}.{}", address(),
                                   ErrnoText(error), error == EMFILE ? " Raise ulimit -n." : "");
    Arm(TimeAfter(kRetryAfter));
    return false;
  }
  return true;
}

}  // namespace flare::internal
