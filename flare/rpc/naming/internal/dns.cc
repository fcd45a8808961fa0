#include "flare/rpc/naming/internal/dns.h"

// Releases from 1.28 deprecate calls whose replacements older ones lack.
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "flare/base/internal/text.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

using std::chrono::seconds;

constexpr int kFirstTryMs = 1000;      // c-ares doubles it for each round of the servers.
constexpr seconds kLookupTimeout{5};   // For all tries and search domains.
constexpr seconds kMinLifetime{1};     // Records may say 0.
constexpr seconds kMaxLifetime{300};   // How long a mistaken TTL can do harm.
constexpr seconds kHostsLifetime{30};  // /etc/hosts gives none.

// Has the group's poller release a semaphore whenever one of some sockets changes state. A socket
// leaves the poller by being closed.
class SocketBell final : public RefCounted<SocketBell>, private Pollable {
 public:
  explicit SocketBell(std::shared_ptr<fiber::CountingSemaphore> events)
      : events_(std::move(events)), registration_(CurrentGroup().poller().Add(this)) {
    Ref();
  }

  // Does nothing for a socket that it has.
  void Watch(int fd) { registration_.WatchBorrowed(fd, EPOLLIN | EPOLLOUT); }
  void Close() { registration_.Raise(kShutdown); }

 private:
  void OnEvents(uint32_t events) override {
    if (!(events & kShutdown)) return events_->release();
    registration_.Remove(-1);
    Unref();
  }

  const std::shared_ptr<fiber::CountingSemaphore> events_;
  const Registration registration_;
};

NameResolver::Answer ToAnswer(const ares_addrinfo& info) {
  std::vector<NameResolver::Server> v4;
  std::vector<NameResolver::Server> v6;
  seconds lifetime = kMaxLifetime;
  for (const ares_addrinfo_node* node = info.nodes; node; node = node->ai_next) {
    (node->ai_family == AF_INET ? v4 : v6).push_back({Endpoint(node->ai_addr, node->ai_addrlen)});
    lifetime = std::min(lifetime, seconds(node->ai_ttl));
  }
  for (const ares_addrinfo_cname* alias = info.cnames; alias; alias = alias->next) {
    lifetime = std::min(lifetime, seconds(alias->ttl));
  }
  return {v4.empty() ? v6 : v4, std::max(lifetime, kMinLifetime)};
}

}  // namespace

// One lookup. Each has a c-ares channel of its own, and so sees changes to /etc/resolv.conf.
class Dns::Query {
 public:
  explicit Query(Dns& dns) : dns_(dns) {}
  ~Query() {
    if (channel_) ares_destroy(channel_);
    if (bell_) bell_->Close();
  }

  // Returns a code of c-ares.
  int Run(const std::string& host, uint16_t port) {
    if (const int error = Open()) return error;
    ares_addrinfo_hints hints{};
    hints.ai_flags = ARES_AI_NOSORT | ARES_AI_NUMERICSERV;
    hints.ai_socktype = SOCK_STREAM;
    ares_getaddrinfo(channel_, host.c_str(), std::to_string(port).c_str(), &hints, OnDone, this);
    if (result_) answer_.lifetime = kHostsLifetime;

    const SteadyTime deadline = TimeAfter(kLookupTimeout);
    while (!result_) {
      if (dns_.cancelled_) return ARES_ECANCELLED;
      if (ReadSteadyClock() >= deadline) return ARES_ETIMEOUT;
      if (!ServeSockets()) Wait(deadline);
    }
    return *result_;
  }

  NameResolver::Answer& answer() { return answer_; }

 private:
  int Open() {
    static const int library_error = ares_library_init(ARES_LIB_INIT_ALL);
    if (library_error) return library_error;
    char hosts_then_dns[] = "fb";
    ares_options options{};
    options.timeout = kFirstTryMs;
    options.lookups = hosts_then_dns;
    const int error = ares_init_options(&channel_, &options, ARES_OPT_TIMEOUTMS | ARES_OPT_LOOKUPS);
    if (error || dns_.servers_.empty()) return error;
    return ares_set_servers_ports_csv(channel_, dns_.servers_.c_str());
  }

  static void OnDone(void* self, int status, int /*timeouts*/, ares_addrinfo* info) {
    auto& query = *static_cast<Query*>(self);
    if (info) {
      query.answer_ = ToAnswer(*info);
      ares_freeaddrinfo(info);
    }
    query.result_ = status == ARES_SUCCESS && query.answer_.servers.empty() ? ARES_ENODATA : status;
  }

  // Serves one socket that is ready. If there is none, the bell rings when there may be.
  bool ServeSockets() {
    if (!bell_) bell_ = MakeRef<SocketBell>(dns_.events_);
    ares_socket_t sockets[ARES_GETSOCK_MAXNUM];
    const unsigned wanted = ares_getsock(channel_, sockets, ARES_GETSOCK_MAXNUM);
    for (int i = 0; i < ARES_GETSOCK_MAXNUM && (wanted >> i & 1); ++i) {
      bell_->Watch(sockets[i]);
      pollfd state{.fd = sockets[i], .events = POLLIN, .revents = 0};
      if (wanted >> (ARES_GETSOCK_MAXNUM + i) & 1) state.events |= POLLOUT;
      if (poll(&state, 1, 0) <= 0) continue;
      ares_process_fd(channel_, state.revents & ~POLLOUT ? state.fd : ARES_SOCKET_BAD,
                      state.revents & POLLOUT ? state.fd : ARES_SOCKET_BAD);
      return true;
    }
    return false;
  }

  void Wait(SteadyTime deadline) {
    timeval storage{};
    if (const timeval* next = ares_timeout(channel_, nullptr, &storage)) {
      const auto delay = seconds(next->tv_sec) + std::chrono::microseconds(next->tv_usec);
      deadline = std::min(deadline, TimeAfter(delay));
    }
    if (!dns_.events_->try_acquire_until(deadline)) {
      ares_process_fd(channel_, ARES_SOCKET_BAD, ARES_SOCKET_BAD);  // Sends the next try.
    }
  }

  Dns& dns_;
  ares_channel channel_ = nullptr;
  RefPtr<SocketBell> bell_;
  std::optional<int> result_;
  NameResolver::Answer answer_;
};

Status Dns::CheckServers(std::string_view servers) {
  if (servers.empty()) return {};
  for (const std::string_view server : Split(servers, ',')) {
    if (const auto address = EndpointFromString(server); !address || address->Port() == 0) {
      return Status(rpc::STATUS_INVALID_CHANNEL,
                    fmt::format("\"{}\" in dns_servers is not ipv4:port or [ipv6]:port", server));
    }
  }
  return {};
}

Expected<NameResolver::Answer> Dns::LookUp(const std::string& host, uint16_t port) {
  Query query(*this);
  if (const int error = query.Run(host, port)) {
    return Status(rpc::STATUS_NO_PEER,
                  fmt::format("cannot resolve {}: {}", host, ares_strerror(error)));
  }
  for (auto& server : query.answer().servers) server.host = fmt::format("{}:{}", host, port);
  return std::move(query.answer());
}

void Dns::Cancel() {
  cancelled_ = true;
  events_->release();
}

}  // namespace flare::internal
