#include "flare/postgres/internal/target.h"

#include <fmt/core.h>

#include <mutex>
#include <optional>
#include <utility>

#include "flare/base/endpoint.h"
#include "flare/base/internal/text.h"
#include "flare/fiber/descriptor.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/mutex.h"
#include "flare/postgres/internal/failure.h"
#include "flare/rpc/naming/internal/dns.h"
#include "flare/rpc/status_code.h"

namespace flare::internal::postgres {
namespace {

using Options = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;

// Unless the string says otherwise. A peer that has vanished is found as on our own connections.
constexpr std::pair<const char*, const char*> kDefaults[] = {{"client_encoding", "UTF8"},
                                                             {"fallback_application_name", "flare"},
                                                             {"keepalives_idle", "60"},
                                                             {"keepalives_interval", "10"},
                                                             {"tcp_user_timeout", "120000"}};

Status Mistake(std::string_view text) { return Failure(rpc::STATUS_INVALID_CHANNEL, text); }

// What the string says, or else the environment, or else libpq.
std::string ValueOf(std::string_view keyword, const Options& given, const Options& defaults) {
  for (const PQconninfoOption* option : {given.get(), defaults.get()}) {
    for (; option && option->keyword; ++option) {
      if (option->keyword == keyword && option->val && *option->val) return option->val;
    }
  }
  return "";
}

Expected<std::vector<Target::Host>> ListHosts(std::string_view name_list,
                                              std::string_view address_list,
                                              std::string_view port_list) {
  std::vector<std::string_view> names = Split(name_list, ',');
  std::vector<std::string_view> addresses = Split(address_list, ',');
  std::vector<std::string_view> ports = Split(port_list, ',');
  if (name_list.empty()) names.resize(addresses.size());
  if (address_list.empty()) addresses.resize(names.size());
  if (ports.size() == 1) ports.assign(names.size(), port_list);
  if (names.size() != addresses.size() || names.size() != ports.size()) {
    return Mistake("the connection string's lists of hosts, addresses and ports differ in length");
  }
  std::vector<Target::Host> hosts;
  for (size_t i = 0; i != names.size(); ++i) {
    const uint16_t port = ports[i].empty() ? 5432 : ParseDecimal<uint16_t>(ports[i]).value_or(0);
    if (port == 0) return Mistake("a port in the connection string is not from 1 to 65535");
    hosts.push_back({std::string(names[i]), std::string(addresses[i]), port});
  }
  return hosts;
}

bool NeedsLookUp(const std::string& host) {
  return !host.empty() && host[0] != '/' && host[0] != '@' && !EndpointFromString(host + ":1") &&
         !EndpointFromString("[" + host + "]:1");
}

std::string IpOf(const Endpoint& address) {
  const std::string text = address.ToString();
  return std::string(Trim(std::string_view(text).substr(0, text.rfind(':')),
                          [](char c) { return c == '[' || c == ']'; }));
}

// A step may compute for milliseconds, to prove a password, and takes OpenSSL's locks all the
// while. Many at once would each keep a thread, so they take turns. That time is not the server's.
PostgresPollingStatusType TakeStep(PGconn* session, SteadyTime* deadline) {
  static auto& turns = *new fiber::Mutex;
  const SteadyTime asked = ReadSteadyClock();
  const std::lock_guard turn(turns);
  *deadline += ReadSteadyClock() - asked;
  return PQconnectPoll(session);
}

}  // namespace

Expected<Target> Target::Parse(std::string_view uri, std::string dns_servers) {
  if (Status fault = Dns::CheckServers(dns_servers); !fault.ok()) return fault;
  char* complaint = nullptr;
  const Options given(PQconninfoParse(std::string(uri).c_str(), &complaint), PQconninfoFree);
  if (!given) {
    const std::unique_ptr<char, decltype(&PQfreemem)> owner(complaint, PQfreemem);
    const std::string_view text = complaint ? complaint : "out of memory";
    // It ends by quoting the string, or a part of it.
    const std::string_view cause = text.substr(0, text.find_first_of("\"\n"));
    return Mistake(fmt::format("the connection string is not like postgresql://user@host/name: {}",
                               Trim(cause, [](char c) { return c == ' ' || c == ':'; })));
  }

  Target target;
  target.dns_servers_ = std::move(dns_servers);
  for (const PQconninfoOption* option = given.get(); option->keyword; ++option) {
    if (option->val) target.settings_[option->keyword] = option->val;
  }
  if (target.settings_.contains("service")) {
    return Mistake("the connection string names a service: name the host, or set PGSERVICE");
  }
  for (const auto& [keyword, value] : kDefaults) target.settings_.try_emplace(keyword, value);

  const Options defaults(PQconndefaults(), PQconninfoFree);
  const auto value_of = [&](std::string_view keyword) { return ValueOf(keyword, given, defaults); };
  auto hosts = ListHosts(value_of("host"), value_of("hostaddr"), value_of("port"));
  if (!hosts) return std::move(hosts).error();
  target.hosts_ = *std::move(hosts);
  target.database_ = value_of("dbname").empty() ? value_of("user") : value_of("dbname");
  target.wanted_roles_ = {value_of("target_session_attrs")};
  if (target.wanted_roles_[0] == "prefer-standby") target.wanted_roles_ = {"standby", "any"};
  if (const std::string text = value_of("connect_timeout"); !text.empty()) {
    const std::optional<int> seconds = ParseDecimal<int>(text);
    if (!seconds) return Mistake("connect_timeout is not a whole number of seconds");
    if (*seconds > 0) target.connect_timeout_ = std::chrono::seconds(*seconds);
  }
  return target;
}

Expected<Session> Target::Connect() const {
  Settings settings = settings_;
  std::string problems;
  const auto note = [&problems](const Status& failure) {
    problems += (problems.empty() ? "" : "; ") + failure.message();
  };
  for (const std::string& role : wanted_roles_) {
    settings["target_session_attrs"] = role;
    for (const Host& host : hosts_) {
      settings["host"] = host.name;
      settings["port"] = std::to_string(host.port);
      const auto addresses = AddressesOf(host);
      if (!addresses) {
        note(addresses.error());
        continue;
      }
      for (const std::string& address : *addresses) {
        settings["hostaddr"] = address;
        Expected<Session> session = ConnectTo(settings);
        if (session) return session;
        note(session.error());
      }
    }
  }
  return Failure(rpc::STATUS_FAIL_TO_CONNECT, problems);
}

Expected<std::vector<std::string>> Target::AddressesOf(const Host& host) const {
  if (!host.address.empty() || !NeedsLookUp(host.name)) return std::vector{host.address};
  Dns dns(dns_servers_);
  const CancelSignal::Watch watch(CallScope::Current(), [&dns] { dns.Cancel(); });
  DnsRecords records;
  if (Status status = dns.LookUp(host.name, host.port, &records); !status.ok()) return status;
  std::vector<std::string> addresses;
  for (const auto* family : {&records.v4, &records.v6}) {
    for (const Endpoint& address : *family) addresses.push_back(IpOf(address));
  }
  return addresses;
}

Expected<Session> Target::ConnectTo(const Settings& settings) const {
  std::vector<const char*> keywords;
  std::vector<const char*> values;
  for (const auto& [keyword, value] : settings) {
    keywords.push_back(keyword.c_str());
    values.push_back(value.c_str());
  }
  keywords.push_back(nullptr);
  values.push_back(nullptr);
  Session session(PQconnectStartParams(keywords.data(), values.data(), /*expand_dbname=*/0),
                  PQfinish);

  SteadyTime deadline = TimeAfter(connect_timeout_);
  PostgresPollingStatusType step = PGRES_POLLING_WRITING;
  while (step != PGRES_POLLING_OK && step != PGRES_POLLING_FAILED &&
         PQstatus(session.get()) != CONNECTION_BAD) {
    const int socket = PQsocket(session.get());  // Each step may open another.
    const Status ready = step == PGRES_POLLING_READING ? fiber::WaitReadable(socket, deadline)
                                                       : fiber::WaitWritable(socket, deadline);
    if (!ready.ok()) {
      const bool silent = ready.code() == rpc::STATUS_TIMEOUT;
      return Status(ready.code(),
                    fmt::format("{} port {}: {}", PQhost(session.get()), PQport(session.get()),
                                silent ? "no answer within connect_timeout" : ready.message()));
    }
    step = TakeStep(session.get(), &deadline);
  }
  if (step == PGRES_POLLING_OK && PQsetnonblocking(session.get(), 1) == 0) return session;
  return Status(rpc::STATUS_FAIL_TO_CONNECT, OneLine(PQerrorMessage(session.get())));
}

}  // namespace flare::internal::postgres
