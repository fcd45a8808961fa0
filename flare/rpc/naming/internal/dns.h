#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/context/call_scope.h"

namespace flare::internal {

// What is known of a host's name.
struct DnsRecords {
  std::vector<Endpoint> v4;
  std::vector<Endpoint> v6;
  std::string full_name;  // With its search domain.
  std::chrono::milliseconds lifetime{0};
};

// Looks names up in /etc/hosts and then in the DNS. Only the calling fiber or thread waits.
class Dns {
 public:
  // `servers` is like "10.0.0.53:53,[::1]:53", or empty for those of /etc/resolv.conf.
  explicit Dns(std::string_view servers) : servers_(servers) {}

  static Status CheckServers(std::string_view servers);

  // Brings `records` up to date. Only an answer changes a family's addresses: a query that fails
  // leaves them as they were. Returns why the lookup found no address. One lookup at a time.
  Status LookUp(const std::string& host, uint16_t port, DnsRecords* records);

  // Fails the lookup under way, and all later ones. Any thread may call it.
  void Cancel() { cancellation_.Cancel(); }

 private:
  class Inquiry;

  const std::string servers_;
  size_t first_server_ = 0;  // The one that answered last.
  CancelSignal cancellation_;
};

}  // namespace flare::internal
