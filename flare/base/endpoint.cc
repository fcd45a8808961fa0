#include "flare/base/endpoint.h"

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"

namespace flare {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";
constexpr socklen_t kPathOffset = offsetof(sockaddr_un, sun_path);
constexpr size_t kMaxPathBytes = sizeof(sockaddr_un::sun_path) - 1;

template <class Address>
Endpoint ToEndpoint(const Address& address, size_t length = sizeof(Address)) {
  return Endpoint(reinterpret_cast<const sockaddr*>(&address), static_cast<socklen_t>(length));
}

bool HasNul(std::string_view text) { return text.find('\0') != std::string_view::npos; }

bool ParseIp(int family, std::string_view ip, void* address) {
  return !HasNul(ip) && inet_pton(family, std::string(ip).c_str(), address) == 1;
}

std::string FormatIp(int family, const void* address) {
  char text[INET6_ADDRSTRLEN];
  return inet_ntop(family, address, text, sizeof(text));
}

std::optional<Endpoint> ParseIpv4(std::string_view ip, uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  if (!ParseIp(AF_INET, ip, &address.sin_addr)) return std::nullopt;
  return ToEndpoint(address);
}

// An interface's index, from that index or from its name. 0 if there is no such interface.
uint32_t ParseZone(std::string_view zone) {
  if (const auto index = internal::ParseDecimal<uint32_t>(zone)) return *index;
  return HasNul(zone) ? 0 : if_nametoindex(std::string(zone).c_str());
}

std::optional<Endpoint> ParseIpv6(std::string_view ip, uint16_t port) {
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  address.sin6_port = htons(port);
  const size_t percent = ip.find('%');
  if (!ParseIp(AF_INET6, ip.substr(0, percent), &address.sin6_addr)) return std::nullopt;
  if (percent != std::string_view::npos) {
    address.sin6_scope_id = ParseZone(ip.substr(percent + 1));
    if (address.sin6_scope_id == 0) return std::nullopt;
  }
  return ToEndpoint(address);
}

std::optional<Endpoint> ParseUnix(std::string_view path) {
  const bool abstract = path.starts_with('@');
  const std::string_view name = path.substr(abstract ? 1 : 0);
  if (name.empty() || name.size() > kMaxPathBytes || (!abstract && HasNul(name))) {
    return std::nullopt;
  }
  // A NUL goes before an abstract name, and after a path.
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  name.copy(address.sun_path + (abstract ? 1 : 0), name.size());
  return ToEndpoint(address, kPathOffset + name.size() + 1);
}

}  // namespace

// Padding and flow labels are left out, so that equal addresses have equal bytes.
Endpoint::Endpoint(const sockaddr* address, socklen_t length) {
  if (length < sizeof(sa_family_t)) return;
  const sa_family_t family = address->sa_family;
  if (family == AF_INET && length >= sizeof(sockaddr_in)) {
    std::memcpy(&inline_, address, offsetof(sockaddr_in, sin_zero));
    inline_length_ = sizeof(sockaddr_in);
  } else if (family == AF_INET6 && length >= sizeof(sockaddr_in6)) {
    std::memcpy(&inline_, address, sizeof(sockaddr_in6));
    inline_.v6.sin6_flowinfo = 0;
    inline_length_ = sizeof(sockaddr_in6);
  } else if (family == AF_UNIX && length <= kPathOffset) {
    inline_.any.sa_family = AF_UNIX;
    inline_length_ = kPathOffset;
  } else if (family == AF_UNIX) {
    named_ = internal::MakeRef<NamedUnixAddress>();
    named_->length = std::min<socklen_t>(length, sizeof(sockaddr_un));
    std::memcpy(&named_->address, address, named_->length);
    if (const char* path = named_->address.sun_path; *path != '\0') {
      named_->length = kPathOffset + static_cast<socklen_t>(strnlen(path, kMaxPathBytes)) + 1;
    }
  }
}

uint16_t Endpoint::Port() const {
  if (Family() == AF_INET) return ntohs(inline_.v4.sin_port);
  return Family() == AF_INET6 ? ntohs(inline_.v6.sin6_port) : 0;
}

bool Endpoint::IsLoopback() const {
  if (Family() == AF_INET) return ntohl(inline_.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  if (Family() != AF_INET6) return Family() == AF_UNIX;
  const in6_addr& ip = inline_.v6.sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&ip) ||
         (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr[12] == IN_LOOPBACKNET);
}

std::string Endpoint::ToString() const {
  if (Family() == AF_INET) {
    return fmt::format("{}:{}", FormatIp(AF_INET, &inline_.v4.sin_addr), Port());
  }
  if (Family() == AF_INET6) {
    std::string ip = FormatIp(AF_INET6, &inline_.v6.sin6_addr);
    if (inline_.v6.sin6_scope_id != 0) ip += fmt::format("%{}", inline_.v6.sin6_scope_id);
    return fmt::format("[{}]:{}", ip, Port());
  }
  if (Family() != AF_UNIX) return "(no address)";
  if (!named_) return std::string(kUnixPrefix);
  const std::string_view path(named_->address.sun_path, named_->length - kPathOffset);
  if (path.front() == '\0') return fmt::format("{}@{}", kUnixPrefix, path.substr(1));
  return fmt::format("{}{}", kUnixPrefix, path.substr(0, path.find('\0')));
}

bool operator==(const Endpoint& a, const Endpoint& b) {
  return a.Length() == b.Length() && std::memcmp(a.Get(), b.Get(), a.Length()) == 0;
}

std::optional<Endpoint> EndpointFromString(std::string_view text) {
  if (text.starts_with(kUnixPrefix)) return ParseUnix(text.substr(kUnixPrefix.size()));
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const std::string_view host = text.substr(0, colon);
  const auto port = internal::ParseDecimal<uint16_t>(text.substr(colon + 1));
  if (!port) return std::nullopt;
  if (host.starts_with('[') && host.ends_with(']')) {
    return ParseIpv6(host.substr(1, host.size() - 2), *port);
  }
  return ParseIpv4(host, *port);
}

Endpoint EndpointFromIpv4(std::string_view ip, uint16_t port) {
  if (auto endpoint = ParseIpv4(ip, port)) return *std::move(endpoint);
  FLARE_LOG_FATAL("\"{}\" is not an IPv4 address", ip);
}

Endpoint EndpointFromIpv6(std::string_view ip, uint16_t port) {
  if (auto endpoint = ParseIpv6(ip, port)) return *std::move(endpoint);
  FLARE_LOG_FATAL("\"{}\" is not an IPv6 address", ip);
}

Endpoint EndpointFromUnix(std::string_view path) {
  if (auto endpoint = ParseUnix(path)) return *std::move(endpoint);
  FLARE_LOG_FATAL("\"{}\" is not a Unix socket's name, which has 1 to {} bytes", path,
                  kMaxPathBytes);
}

}  // namespace flare
