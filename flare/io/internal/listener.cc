#include "flare/io/internal/listener.h"

#include <fmt/core.h>
#include <sys/epoll.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <map>
#include <mutex>

#include "flare/base/internal/system_calls.h"
#include "flare/base/internal/thread_local.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/group.h"
#include "flare/io/internal/socket.h"

namespace flare::internal {
namespace {

constexpr int kAcceptsPerTurn = 16;    // About 10 us each, and calls wait behind them.
constexpr int kAcceptsAtClose = 4096;  // The kernel's default for the length of its queue.
constexpr std::chrono::milliseconds kRetryAfter{50};

constexpr std::string_view kMemoryPrefix = "unix:@flare-memory-";

bool IsInMemory(const Endpoint& address) {
  return address.Family() == AF_UNIX && address.ToString().starts_with(kMemoryPrefix);
}

struct MemoryListeners {
  std::mutex mutex;
  std::map<std::string, Listener*> by_address;
};

MemoryListeners& TheMemoryListeners() {
  static auto& listeners = *new MemoryListeners;
  return listeners;
}

}  // namespace

Endpoint NewMemoryAddress() {
  static std::atomic<uint64_t> count{0};
  return EndpointFromString(fmt::format("{}{}", kMemoryPrefix, ++count)).value_or(Endpoint());
}

Expected<StreamSocket, Status> Dial(const Endpoint& peer) {
  if (!IsInMemory(peer)) {
    auto fd = ConnectSocket(peer);
    if (!fd) return fd.error();
    return StreamSocket(std::move(*fd));
  }
  auto& [mutex, by_address] = TheMemoryListeners();
  const std::lock_guard lock(mutex);
  const auto found = by_address.find(peer.ToString());
  if (found == by_address.end())
    return Status(ECONNREFUSED, "the in-process server is not running");
  auto [ours, theirs] = MemorySocket::Pair();
  found->second->acceptor_(std::move(theirs), peer);
  return StreamSocket(std::move(ours));
}

Expected<std::unique_ptr<Listener>, Status> Listener::Bind(const Endpoint& address) {
  if (IsInMemory(address)) return std::make_unique<Listener>(UniqueFd(), address);
  auto fd = BindSocket(address);
  if (!fd) return fd.error();
  const Endpoint bound = LocalAddressOf(fd->get());
  return std::make_unique<Listener>(std::move(*fd), bound);
}

Listener::~Listener() {
  if (IsInMemory(address_)) {
    const std::lock_guard lock(TheMemoryListeners().mutex);
    TheMemoryListeners().by_address.erase(address_.ToString());
    return;
  }
  UnlinkSocketFile(address_);
  if (!registered_ || removed_.WaitUntil({})) return;
  registration_.Raise(kClose);
  removed_.Wait();
}

Status Listener::Start(Acceptor acceptor) {
  acceptor_ = std::move(acceptor);
  if (IsInMemory(address_)) {
    const std::lock_guard lock(TheMemoryListeners().mutex);
    TheMemoryListeners().by_address[address_.ToString()] = this;
    return {};
  }
  int error = listen(fd_.get(), INT_MAX) == 0 ? 0 : LastErrno();  // Capped at net.core.somaxconn.
  if (error == 0) {
    registration_ = CurrentGroup().poller().Add(this);
    registered_ = true;
    error = registration_.Watch(fd_.get(), EPOLLIN);
  }
  if (error == 0) return {};
  return Status(error,
                fmt::format("cannot listen on {}: {}", address_.ToString(), ErrnoText(error)));
}

void Listener::OnEvents(uint32_t events) {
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

void Listener::OnExpired() { registration_.Raise(EPOLLIN); }

bool Listener::Accept(int most) {
  for (int i = 0; i < most; ++i) {
    sockaddr_storage storage{};
    auto* peer = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof storage;
    UniqueFd fd(System().accept4(fd_.get(), peer, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd) {
      acceptor_(std::move(fd), Endpoint(peer, length));
      continue;
    }
    const int error = LastErrno();
    if (error == EAGAIN) return false;
    if (error == EINTR || error == ECONNABORTED) continue;
    FLARE_LOG_WARNING_EVERY_SECOND("Cannot accept connections on {}: {}.{}", address_,
                                   ErrnoText(error), error == EMFILE ? " Raise ulimit -n." : "");
    Arm(TimeAfter(kRetryAfter));
    return false;
  }
  return true;
}

}  // namespace flare::internal
