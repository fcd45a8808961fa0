#pragma once

#include <libpq-fe.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/expected.h"

namespace flare::internal::postgres {

using Session = std::unique_ptr<PGconn, decltype(&PQfinish)>;

// A connection string, and how to connect to what it names without holding a thread.
//
// libpq would block to look a host up, and without blocking it keeps no time for each address. So
// it is given one address at a time, with the host's name beside it, for TLS and for .pgpass.
class Target {
 public:
  struct Host {
    std::string name;     // Or an address, a socket's folder, or empty for libpq's default.
    std::string address;  // Given as hostaddr.
    uint16_t port;
  };

  // A failure does not quote `uri`, which may hold a password.
  static Expected<Target> Parse(std::string_view uri, std::string dns_servers);

  // Tries each address of each host in turn. It ends early if the caller's call is cancelled.
  Expected<Session> Connect() const;

  const Host& first_host() const { return hosts_.front(); }
  const std::string& database() const { return database_; }

 private:
  using Settings = std::map<std::string, std::string, std::less<>>;

  Expected<std::vector<std::string>> AddressesOf(const Host& host) const;
  Expected<Session> ConnectTo(const Settings& settings) const;

  Settings settings_;
  std::vector<Host> hosts_;
  std::vector<std::string> wanted_roles_;  // Values of target_session_attrs, to try in turn.
  std::string database_;
  std::chrono::seconds connect_timeout_{5};
  std::string dns_servers_;
};

}  // namespace flare::internal::postgres
