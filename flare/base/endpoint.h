#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/internal/ref_ptr.h"

namespace flare {

// The address of a socket: IPv4, IPv6 or Unix. A small value; only a named Unix address allocates.
class Endpoint {
 public:
  // No address: the family is AF_UNSPEC and the length 0.
  Endpoint() = default;

  // Copies what accept, getsockname and the like gave. Any other family makes no address.
  Endpoint(const sockaddr* address, socklen_t length);

  // For bind and connect. Valid for as long as this object is unchanged.
  const sockaddr* Get() const {
    return named_ ? reinterpret_cast<const sockaddr*>(&named_->address) : &inline_.any;
  }
  socklen_t Length() const { return named_ ? named_->length : inline_length_; }
  sa_family_t Family() const { return named_ ? AF_UNIX : inline_.any.sa_family; }

  // In host order. 0 for a Unix address.
  uint16_t Port() const;

  // Whether only this host can be at this address: 127.0.0.0/8 (also mapped into IPv6), ::1, and
  // every Unix address.
  bool IsLoopback() const;

  // The form that EndpointFromString reads. An unnamed Unix socket is "unix:".
  std::string ToString() const;

  friend bool operator==(const Endpoint& a, const Endpoint& b);

 private:
  struct NamedUnixAddress : internal::RefCounted<NamedUnixAddress> {
    sockaddr_un address{};
    socklen_t length = 0;
  };

  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } inline_{};
  socklen_t inline_length_ = 0;
  internal::RefPtr<NamedUnixAddress> named_;
};

// Reads "1.2.3.4:5", "[::1]:5", "[fe80::1%eth0]:5", "unix:/path", or "unix:@name" for the abstract
// namespace. It resolves no host names.
std::optional<Endpoint> EndpointFromString(std::string_view text);

// For addresses written in the program: a bad one ends the process. Give input to
// EndpointFromString instead.
Endpoint EndpointFromIpv4(std::string_view ip, uint16_t port);
Endpoint EndpointFromIpv6(std::string_view ip, uint16_t port);
Endpoint EndpointFromUnix(std::string_view path);

}  // namespace flare
