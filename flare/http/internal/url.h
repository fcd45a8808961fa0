// The URLs that a client calls (RFC 3986; RFC 9110, section 4.2).
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "flare/base/expected.h"

namespace flare::internal {

// An http:// or https:// URL, without its fragment. What two parsers could take for different hosts
// is refused. An error's code is EINVAL, and its text quotes no part of the URL that may be secret.
struct Url {
  static Expected<Url> Parse(std::string_view text);
  // What `reference`, such as a Location, means on this page (RFC 3986, section 5.2).
  Expected<Url> Resolve(std::string_view reference) const;

  // The host, and the port unless that is the scheme's own.
  std::string Authority() const;
  // Like "https://example.com:8443". It is the same for all spellings of scheme, name and port.
  std::string Origin() const;

  bool operator==(const Url&) const = default;

  bool tls = false;
  std::string host;  // In lower case. An IPv6 address has its brackets.
  uint16_t port = 0;
  std::string target;  // The path, which begins with '/' and has no "." or "..", and the query.
};

}  // namespace flare::internal
