#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "flare/fiber/semaphore.h"
#include "flare/rpc/naming/name_resolver.h"

namespace flare::internal {

// Looks names up in /etc/hosts and then in the DNS. Only the calling fiber or thread waits.
class Dns {
 public:
  // `servers` is like "10.0.0.53:53,[::1]:53", or empty for those of /etc/resolv.conf.
  explicit Dns(std::string_view servers) : servers_(servers) {}

  static Status CheckServers(std::string_view servers);

  // The name's IPv4 addresses, or its IPv6 ones if it has none: a server that has both should not
  // count as two. One lookup at a time.
  Expected<NameResolver::Answer> LookUp(const std::string& host, uint16_t port);

  // Fails the lookup under way, and all later ones. Any thread may call it.
  void Cancel();

 private:
  class Query;

  const std::string servers_;
  std::atomic<bool> cancelled_{false};
  // Released when a socket may be ready, and by Cancel.
  const std::shared_ptr<fiber::CountingSemaphore> events_ =
      std::make_shared<fiber::CountingSemaphore>(0);
};

}  // namespace flare::internal
