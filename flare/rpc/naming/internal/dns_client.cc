#include "flare/rpc/naming/internal/dns_client.h"

// Releases from 1.28 deprecate calls whose replacements older ones lack.
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <arpa/nameser.h>
#include <poll.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "flare/fiber/descriptor.h"

namespace flare::internal {
namespace {

using Reply = DnsClient::Reply;

constexpr int kTimeoutMs = 60'000;   // Longer than anybody waits.
constexpr int kMinRecordBytes = 15;  // An A record of the root.

Endpoint ToEndpoint(const ares_addrttl& record, uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr = record.ipaddr;
  return Endpoint(reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

Endpoint ToEndpoint(const ares_addr6ttl& record, uint16_t port) {
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  address.sin6_port = htons(port);
  std::memcpy(&address.sin6_addr, &record.ip6addr, sizeof address.sin6_addr);
  return Endpoint(reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

// Returns a code of c-ares, which also caps each record's TTL by those of the aliases before it.
template <class Record>
int ReadRecords(int (*parse)(const unsigned char*, int, hostent**, Record*, int*),
                const unsigned char* bytes, int size, uint16_t port, Reply* reply) {
  int count = size / kMinRecordBytes + 1;
  std::vector<Record> records(count);
  if (const int error = parse(bytes, size, nullptr, records.data(), &count)) return error;
  records.resize(count);
  for (const Record& record : records) {
    reply->addresses.push_back(ToEndpoint(record, port));
    reply->ttl = std::min(reply->ttl, std::chrono::seconds(record.ttl));
  }
  return records.empty() ? ARES_ENODATA : ARES_SUCCESS;
}

Reply::Kind KindOf(int status) {
  switch (status) {
    case ARES_SUCCESS:
    case ARES_ENODATA:
      return Reply::Kind::kRecords;
    case ARES_ENOTFOUND:
    case ARES_EBADNAME:  // Too long, with a search domain.
      return Reply::Kind::kNoSuchName;
    case ARES_ESERVFAIL:
    case ARES_EREFUSED:
    case ARES_ENOTIMP:
    case ARES_EFORMERR:
    case ARES_EBADRESP:
      return Reply::Kind::kRefusal;
    default:
      return Reply::Kind::kUnreachable;
  }
}

}  // namespace

// A channel of c-ares that asks one server once, or only reads /etc/hosts.
class DnsClient::Channel {
 public:
  explicit Channel(const std::string& server = "") {
    static const int library_error = ares_library_init(ARES_LIB_INIT_ALL);
    char only_the_file[] = "f";
    ares_options options{};
    options.flags = ARES_FLAG_NOCHECKRESP;  // So that it passes a refusal on.
    options.timeout = kTimeoutMs;
    options.tries = 1;
    options.lookups = only_the_file;
    constexpr int kGiven = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS;
    error_ = library_error ? library_error : ares_init_options(&channel_, &options, kGiven);
    if (!error_ && !server.empty()) error_ = ares_set_servers_ports_csv(channel_, server.c_str());
  }
  ~Channel() {
    if (channel_) ares_destroy(channel_);
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  int error() const { return error_; }
  ares_channel get() const { return channel_; }

 private:
  ares_channel channel_ = nullptr;
  int error_ = 0;
};

std::vector<Endpoint> DnsClient::ReadHostsFile(const std::string& name, uint16_t port) {
  std::vector<Endpoint> addresses;
  const Channel channel;
  if (channel.error()) return addresses;
  ares_addrinfo_hints hints{};
  hints.ai_flags = ARES_AI_NOSORT | ARES_AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  const auto collect = [](void* found, int /*status*/, int /*timeouts*/, ares_addrinfo* info) {
    if (!info) return;
    for (const ares_addrinfo_node* node = info->nodes; node; node = node->ai_next) {
      static_cast<std::vector<Endpoint>*>(found)->emplace_back(node->ai_addr, node->ai_addrlen);
    }
    ares_freeaddrinfo(info);
  };
  ares_getaddrinfo(channel.get(), name.c_str(), std::to_string(port).c_str(), &hints, collect,
                   &addresses);
  return addresses;
}

DnsClient::DnsClient(std::vector<std::string> servers, uint16_t port)
    : servers_(std::move(servers)), port_(port), channels_(servers_.size()) {}

DnsClient::~DnsClient() {
  channels_.clear();  // Calls OnReply for what is open.
}

void DnsClient::Send(Question question) {
  std::unique_ptr<Channel>& channel = channels_[question.server];
  if (!channel) channel = std::make_unique<Channel>(servers_[question.server]);
  asked_.push_back({this, std::move(question)});
  Asked& asked = asked_.back();
  if (channel->error()) return OnReply(&asked, channel->error(), 0, nullptr, 0);
  ares_query(channel->get(), asked.question.name.c_str(), ns_c_in,
             asked.question.family == AF_INET ? ns_t_a : ns_t_aaaa, OnReply, &asked);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is that of c-ares.
void DnsClient::OnReply(void* asked, int status, int /*timeouts*/, unsigned char* bytes, int size) {
  const auto& [client, question] = *static_cast<const Asked*>(asked);
  Reply reply{question};
  if (status == ARES_SUCCESS) {
    status = question.family == AF_INET
                 ? ReadRecords(ares_parse_a_reply, bytes, size, client->port_, &reply)
                 : ReadRecords(ares_parse_aaaa_reply, bytes, size, client->port_, &reply);
  }
  reply.kind = KindOf(status);
  reply.text = ares_strerror(status);
  client->replies_.push_back(std::move(reply));
}

Expected<std::vector<Reply>> DnsClient::Wait(const WaitLimit& limit) {
  if (replies_.empty()) {
    if (Status status = ServeSocket(limit); !status.ok() && !limit.reached()) return status;
  }
  return std::exchange(replies_, {});
}

// Waits for a socket to be ready, and serves only that one, as doing so may close others.
Status DnsClient::ServeSocket(const WaitLimit& limit) {
  std::vector<pollfd> states;
  std::vector<ares_channel> owners;
  for (const auto& channel : channels_) {
    if (!channel || channel->error()) continue;
    ares_socket_t sockets[ARES_GETSOCK_MAXNUM];
    const unsigned wanted = ares_getsock(channel->get(), sockets, ARES_GETSOCK_MAXNUM);
    for (int i = 0; i < ARES_GETSOCK_MAXNUM && (wanted >> i & 1); ++i) {
      states.push_back({.fd = sockets[i], .events = POLLIN, .revents = 0});
      if (wanted >> (ARES_GETSOCK_MAXNUM + i) & 1) states.back().events |= POLLOUT;
      owners.push_back(channel->get());
    }
  }
  if (Status status = PollWithin(states, limit); !status.ok()) return status;
  const auto ready = std::ranges::find_if(states, &pollfd::revents);
  ares_process_fd(owners[ready - states.begin()],
                  ready->revents & ~POLLOUT ? ready->fd : ARES_SOCKET_BAD,
                  ready->revents & POLLOUT ? ready->fd : ARES_SOCKET_BAD);
  return {};
}

}  // namespace flare::internal
