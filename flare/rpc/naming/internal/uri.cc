#include "flare/rpc/naming/internal/uri.h"

#include "flare/base/internal/text.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

uint16_t DefaultPort(const Uri& uri) {
  if (uri.scheme == "grpc") return 443;  // Also without TLS, as in gRPC's own clients.
  if (uri.scheme == "redis") return 6379;
  if (uri.scheme == "http" || uri.scheme.starts_with("http+")) return uri.tls ? 443 : 80;
  return 0;
}

}  // namespace

Expected<Uri, Status> ParseUri(std::string_view text) {
  const size_t separator = text.find("://");
  if (separator == std::string_view::npos) {
    return Status(rpc::STATUS_INVALID_CHANNEL, "it lacks a protocol, as in flare://127.0.0.1:5567");
  }
  Uri uri{.scheme = text.substr(0, separator), .target = text.substr(separator + 3)};
  if (uri.scheme == "dns" || uri.scheme == "unix") uri = {.scheme = "grpc", .target = text};
  if (uri.target.ends_with('/')) uri.target.remove_suffix(1);
  const std::string_view suffix = uri.scheme == "https" ? "s" : "+tls";
  uri.tls = uri.scheme.ends_with(suffix);
  if (uri.tls) uri.scheme.remove_suffix(suffix.size());
  uri.default_port = DefaultPort(uri);
  return uri;
}

// A password may hold any character, so this asks what else the text could be: a path, or an
// address that is followed by one.
std::string WithoutPassword(std::string_view text) {
  const size_t at = text.rfind('@');
  if (at == std::string_view::npos) return std::string(text);
  size_t start = 0;
  size_t colon = text.find(':');
  for (; colon < at && text.substr(colon).starts_with("://"); colon = text.find(':', start)) {
    start = colon + 3;
  }
  if (colon > at) return std::string(text);
  const std::string_view user = text.substr(start, colon - start);
  const size_t after_port = text.find_first_not_of("0123456789", colon + 1);
  const bool has_port =
      after_port > colon + 1 && (text[after_port] == '/' || text[after_port] == ',');
  if (has_port || user == "unix" || user.starts_with('/') || user.starts_with('[')) {
    return std::string(text);
  }
  return std::string(text.substr(0, start)).append("***").append(text.substr(at));
}

Nslb ParseNslb(std::string_view text) {
  const std::string_view naming = TakeUntil(&text, '+');
  return {naming.empty() ? "list" : naming, text.empty() ? "p2c" : text};
}

}  // namespace flare::internal
