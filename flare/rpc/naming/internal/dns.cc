#include "flare/rpc/naming/internal/dns.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

#include "flare/base/internal/backoff.h"
#include "flare/base/internal/text.h"
#include "flare/rpc/naming/internal/dns_client.h"
#include "flare/rpc/naming/internal/resolv_conf.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using Reply = DnsClient::Reply;

constexpr seconds kTryInterval{1};  // Of silence, before the next server is asked as well.
constexpr seconds kPatience{4};     // For one full name.
// Once the A query has settled a name, its AAAA query gets two of these, and a try between them.
constexpr milliseconds kGrace{150};

constexpr seconds kMinLifetime{1};      // Records may say 0.
constexpr seconds kMaxLifetime{300};    // How long a mistaken TTL can do harm.
constexpr seconds kHostsLifetime{30};   // /etc/hosts gives none.
constexpr seconds kFailureLifetime{2};  // About what a resolver caches a failure for.
constexpr seconds kPartialLifetime{5};  // One family's query failed, perhaps as it always does.

}  // namespace

// Asks for the addresses of one full name, in both families at once.
class Dns::Inquiry {
 public:
  Inquiry(Dns& dns, DnsClient& client, const std::string& name)
      : dns_(dns), client_(client), name_(name) {
    for (Query& query : queries_) query.server = dns.first_server_;
    while (!dns_.cancellation_.cancelled() && ReadSteadyClock() < deadline_) {
      const SteadyTime next = std::min(Advance(v4()), Advance(v6()));
      if (next == kNever) break;
      auto replies = client_.Wait(WaitLimit(std::min(next, deadline_), &dns_.cancellation_));
      if (!replies) {
        v4().failure = v6().failure = "cannot wait for the name servers";
        break;
      }
      for (Reply& reply : *replies) Take(std::move(reply));
    }
  }

  bool found() { return HasAddresses(v4()) || HasAddresses(v6()); }
  // Whether it is sure that there is no address.
  bool absent() {
    return !found() && v4().answer &&
           (v6().answer || v4().answer->kind == Reply::Kind::kNoSuchName);
  }
  // Whether no server has said a word.
  bool unheard() { return !v4().answer && !v6().answer && !v4().refused && !v6().refused; }
  const char* problem() {
    if (absent()) return v4().answer->text;
    return v4().answer ? v6().failure : v4().failure;
  }

  void Update(DnsRecords* records) {
    if (records->full_name != name_) *records = {{}, {}, name_};
    seconds lifetime = kMaxLifetime;
    for (Query& query : queries_) {
      lifetime = std::min(lifetime, query.answer ? query.answer->ttl : kPartialLifetime);
      if (!query.answer) continue;
      (query.family == AF_INET ? records->v4 : records->v6) = std::move(query.answer->addresses);
    }
    records->lifetime = std::max(lifetime, kMinLifetime);
  }

 private:
  struct Query {
    int family;
    size_t server = 0;  // For the next try.
    size_t tries = 0;
    size_t failures = 0;
    SteadyTime next_try = {};
    std::optional<Reply> answer = {};
    bool refused = false;
    const char* failure = "no name server answered";
  };

  Query& v4() { return queries_[0]; }
  Query& v6() { return queries_[1]; }
  static bool HasAddresses(const Query& query) {
    return query.answer && !query.answer->addresses.empty();
  }

  // Makes a try if one is due. Returns when to look again, or kNever if the query is over.
  SteadyTime Advance(Query& query) {
    if (query.answer) return kNever;
    if (ReadSteadyClock() < query.next_try) return query.next_try;
    if (query.tries >= std::max<size_t>(3, 2 * client_.server_count())) {
      return query.refused || query.failures == query.tries ? kNever : deadline_;
    }
    ++query.tries;
    client_.Send({name_, query.family, query.server++ % client_.server_count()});
    return query.next_try = TimeAfter(kTryInterval);
  }

  void Take(Reply reply) {
    if (reply.question.name != name_) return;
    Query& query = reply.question.family == AF_INET ? v4() : v6();
    if (query.answer) return;
    if (reply.kind == Reply::Kind::kRefusal || reply.kind == Reply::Kind::kUnreachable) {
      ++query.failures;
      query.next_try = {};
      if (!query.refused) query.failure = reply.text;
      query.refused |= reply.kind == Reply::Kind::kRefusal;
      return;
    }
    dns_.first_server_ = reply.question.server;
    query.answer = std::move(reply);
    // Some servers and firewalls drop every AAAA query.
    if (&query == &v4() && (found() || absent())) {
      v6().server = dns_.first_server_;
      v6().next_try = std::min(v6().next_try, TimeAfter(kGrace));
      deadline_ = TimeAfter(2 * kGrace);
    }
  }

  Dns& dns_;
  DnsClient& client_;
  const std::string& name_;
  std::array<Query, 2> queries_{{{AF_INET}, {AF_INET6}}};
  SteadyTime deadline_ = TimeAfter(kPatience);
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

// It reads the configuration anew each time, and so sees changes.
Status Dns::LookUp(const std::string& host, uint16_t port, DnsRecords* records) {
  if (const auto listed = DnsClient::ReadHostsFile(host, port); !listed.empty()) {
    *records = {{}, {}, "", kHostsLifetime};
    for (const Endpoint& address : listed) {
      (address.Family() == AF_INET ? records->v4 : records->v6).push_back(address);
    }
    return {};
  }

  ResolvConf conf = ResolvConf::Load();
  if (!servers_.empty()) {
    const std::vector<std::string_view> given = Split(servers_, ',');
    conf.servers.assign(given.begin(), given.end());
  }
  DnsClient client(conf.servers, port);
  const char* problem = nullptr;
  bool failed = false;
  bool searching = true;
  for (const std::string& name : conf.Expand(host)) {
    // As in glibc, a refusal does not end the search, and silence skips the other domains.
    if (!searching && name != host && name != records->full_name) continue;
    Inquiry inquiry(*this, client, name);
    if (inquiry.found()) {
      inquiry.Update(records);
      return {};
    }
    if (!failed) problem = inquiry.problem();
    if (inquiry.absent()) {
      if (name == records->full_name) *records = {};
      continue;
    }
    failed = true;
    if (name == records->full_name) break;  // A later name would be another service's.
    if (inquiry.unheard()) searching = false;
  }
  if (!failed) *records = {};
  records->lifetime = std::chrono::ceil<milliseconds>(Jitter(kFailureLifetime));
  return Status(rpc::STATUS_NO_PEER, fmt::format("cannot resolve {}: {}", host, problem));
}

}  // namespace flare::internal
