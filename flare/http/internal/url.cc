#include "flare/http/internal/url.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "flare/base/endpoint.h"
#include "flare/base/internal/text.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxHostBytes = 254;  // The DNS's limit, and a final dot.
constexpr std::string_view kNumeric = "0123456789.";

uint16_t DefaultPort(bool tls) { return tls ? 443 : 80; }

bool HasOnly(std::string_view text, std::string_view allowed) {
  return text.find_first_not_of(allowed) == std::string_view::npos;
}

// Removes from `text` all that precedes the first of `ends`, and returns it.
std::string_view TakeBefore(std::string_view* text, std::string_view ends) {
  const std::string_view front = text->substr(0, text->find_first_of(ends));
  text->remove_prefix(front.size());
  return front;
}

// `host` is in lower case.
bool IsHost(const std::string& host) {
  if (host.size() > kMaxHostBytes) return false;
  if (host.starts_with('[') || HasOnly(host, kNumeric)) {
    return HasOnly(host, "0123456789abcdef.:[]") && EndpointFromString(host + ":1");
  }
  // To a channel, "unix:80" is a socket in the file system.
  return HasOnly(host, "abcdefghijklmnopqrstuvwxyz0123456789.-_") && host != "unix";
}

Status ReadAuthority(std::string_view text, Url* url) {
  if (text.find('@') != std::string_view::npos) {
    return Status(EINVAL, "it has a user or a password; send an Authorization field instead");
  }
  const size_t colon = text.find(':', text.starts_with('[') ? text.find(']') : 0);
  url->host = text.substr(0, colon);
  std::ranges::transform(url->host, url->host.begin(), ToLower);
  if (!IsHost(url->host)) return Status(EINVAL, "its host is no name in ASCII and no IP address");

  url->port = DefaultPort(url->tls);
  if (colon == std::string_view::npos || colon + 1 == text.size()) return {};
  url->port = ParseDecimal<uint16_t>(text.substr(colon + 1)).value_or(0);
  if (url->port != 0) return {};
  return Status(EINVAL, "its port is not a number from 1 to 65535");
}

// `text` is a path that is empty or begins with '/', and then any query and fragment.
std::string TargetOf(std::string_view text) {
  std::string_view path = TakeBefore(&text, "?#");
  std::string target;
  while (!path.empty()) {
    path.remove_prefix(1);
    const std::string_view segment = TakeBefore(&path, "/");
    if (segment == ".." && !target.empty()) target.resize(target.rfind('/'));
    if (segment != "." && segment != "..") {
      target.append("/").append(segment);
    } else if (path.empty()) {
      target.push_back('/');
    }
  }
  if (target.empty()) target.push_back('/');
  return target.append(TakeBefore(&text, "#"));
}

// `text` is what follows the "//".
Expected<Url> ParseFromAuthority(bool tls, std::string_view text) {
  Url url;
  url.tls = tls;
  if (Status fault = ReadAuthority(TakeBefore(&text, "/?#"), &url); !fault.ok()) return fault;
  url.target = TargetOf(text);
  return url;
}

}  // namespace

Expected<Url> Url::Parse(std::string_view text) {
  const std::string_view scheme = TakeBefore(&text, ":");
  const bool secure = EqualsIgnoringCase(scheme, "https");
  if (!(secure || EqualsIgnoringCase(scheme, "http")) || !text.starts_with("://")) {
    return Status(EINVAL, "it does not begin with http:// or https://");
  }
  return ParseFromAuthority(secure, text.substr(3));
}

Expected<Url> Url::Resolve(std::string_view reference) const {
  if (const size_t mark = reference.find_first_of(":/?#");
      mark != std::string_view::npos && reference[mark] == ':') {
    return Parse(reference);
  }
  if (reference.starts_with("//")) return ParseFromAuthority(tls, reference.substr(2));
  if (reference.empty() || reference.starts_with('#')) return *this;

  std::string_view base = std::string_view(target).substr(0, target.find('?'));
  if (!reference.starts_with('?')) {
    base = base.substr(0, reference.starts_with('/') ? 0 : base.rfind('/') + 1);
  }
  return Url{tls, host, port, TargetOf(std::string(base).append(reference))};
}

std::string Url::Authority() const {
  return port == DefaultPort(tls) ? host : fmt::format("{}:{}", host, port);
}

std::string Url::Origin() const { return Authority().insert(0, tls ? "https://" : "http://"); }

}  // namespace flare::internal
