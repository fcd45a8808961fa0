#include "flare/io/internal/listener.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

#include "flare/base/internal/system_calls.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/context/waiter.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/poller.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/io/internal/memory_socket.h"
#include "flare/io/internal/socket.h"

namespace flare::internal {
namespace {

constexpr int kAcceptsPerTurn = 16;    // About 10 us each, and calls wait behind them.
constexpr int kAcceptsAtClose = 4096;  // The kernel's default for the length of its queue.
constexpr std::chrono::milliseconds kRetryAfter{50};

// Has the kernel begin no more handshakes. Closing would reset one that it completes after the last
// accept, and its client could not tell whether its request had run. One whose SYN is dropped sends
// it again, and is refused.
void DropSyns(int fd) {
  constexpr uint32_t kFlagsOffset = 13;  // In TCP's header.
  sock_filter code[] = {{BPF_LD | BPF_B | BPF_ABS, 0, 0, kFlagsOffset},
                        {BPF_JMP | BPF_JSET | BPF_K, 0, 1, TH_SYN},
                        {BPF_RET | BPF_K, 0, 0, 0},
                        {BPF_RET | BPF_K, 0, 0, UINT32_MAX}};
  const sock_fprog program{std::size(code), code};
  setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

// The kernel doubles a process's table of descriptors as it fills, and each time waits for every
// CPU, for tens of milliseconds, during which nothing is accepted. This has it wait once, and now.
void GrowDescriptorTable(int any_fd) {
  constexpr rlim_t kDescriptors = 65536;  // At 8 bytes each.
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  const auto last = static_cast<int>(std::min(limit.rlim_cur, kDescriptors)) - 1;
  const UniqueFd copy(fcntl(any_fd, F_DUPFD_CLOEXEC, last));
}

// Accepts connections on one socket, in an inline task. When the process is out of descriptors it
// leaves them in the kernel's queue, and tries again shortly.
class SocketListener final : public Listener, private Pollable, private Timer {
 public:
  explicit SocketListener(UniqueFd bound);

  // First accepts the connections that the kernel has already completed, which closing would reset.
  ~SocketListener() override;

  Status Start(Acceptor acceptor) override;

 private:
  static constexpr uint32_t kClose = kFirstOwnEvent;

  void OnEvents(uint32_t events) override;
  void OnExpired() override;
  // Returns whether it stopped at `most`.
  bool Accept(int most);

  UniqueFd fd_;
  Acceptor acceptor_;
  Registration registration_;
  bool registered_ = false;
  Waiter removed_;
};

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
  GrowDescriptorTable(fd_.get());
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
  if (!(events & kShutdown)) {
    if (address().Family() != AF_UNIX) DropSyns(fd_.get());
    Accept(kAcceptsAtClose);
  }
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

constexpr std::string_view kMemoryPrefix = "unix:@flare-memory-";

bool IsInMemory(const Endpoint& address) {
  return address.Family() == AF_UNIX && address.ToString().starts_with(kMemoryPrefix);
}

// Accepts connections that are made in this process's memory, on the thread that makes them.
class MemoryListener final : public Listener {
 public:
  explicit MemoryListener(Endpoint address) : Listener(std::move(address)) {}

  ~MemoryListener() override {
    const std::lock_guard lock(TheDirectory().mutex);
    TheDirectory().by_address.erase(address().ToString());
  }

  Status Start(Acceptor acceptor) override {
    acceptor_ = std::move(acceptor);
    const std::lock_guard lock(TheDirectory().mutex);
    TheDirectory().by_address[address().ToString()] = this;
    return {};
  }

  static Expected<StreamSocket, Status> Connect(const Endpoint& address) {
    auto& [mutex, by_address] = TheDirectory();
    const std::lock_guard lock(mutex);
    const auto found = by_address.find(address.ToString());
    if (found == by_address.end()) {
      return Status(ECONNREFUSED, "the in-process server is not running");
    }
    auto [ours, theirs] = MemorySocket::Pair();
    found->second->acceptor_(std::move(theirs), address);
    return StreamSocket(std::move(ours));
  }

 private:
  struct Directory {
    std::mutex mutex;
    std::map<std::string, MemoryListener*> by_address;
  };

  static Directory& TheDirectory() {
    static auto& directory = *new Directory;
    return directory;
  }

  Acceptor acceptor_;
};

}  // namespace

Endpoint NewMemoryAddress() {
  static std::atomic<uint64_t> count{0};
  return EndpointFromString(fmt::format("{}{}", kMemoryPrefix, ++count)).value_or(Endpoint());
}

Expected<StreamSocket, Status> Dial(const Endpoint& peer, std::span<const Endpoint> fallbacks) {
  if (IsInMemory(peer)) return MemoryListener::Connect(peer);
  if (!fallbacks.empty()) {
    std::vector<Endpoint> rivals = {peer};
    rivals.insert(rivals.end(), fallbacks.begin(), fallbacks.end());
    return StreamSocket(std::move(rivals));
  }
  auto fd = ConnectSocket(peer);
  if (!fd) return fd.error();
  return StreamSocket(std::move(*fd));
}

Expected<std::unique_ptr<Listener>, Status> Listener::Bind(const Endpoint& address) {
  using Pointer = std::unique_ptr<Listener>;
  if (IsInMemory(address)) return Pointer(std::make_unique<MemoryListener>(address));
  auto fd = BindSocket(address);
  if (!fd) return fd.error();
  return Pointer(std::make_unique<SocketListener>(std::move(*fd)));
}

}  // namespace flare::internal
