#include "flare/rpc/naming/internal/uri.h"

#include "flare/base/internal/text.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {

Expected<Uri, Status> ParseUri(std::string_view text) {
  const size_t separator = text.find("://");
  if (separator == std::string_view::npos) {
    return Status(rpc::STATUS_INVALID_CHANNEL, "it lacks a protocol, as in flare://127.0.0.1:5567");
  }
  Uri uri{.scheme = text.substr(0, separator), .target = text.substr(separator + 3)};
  if (uri.target.ends_with('/')) uri.target.remove_suffix(1);
  const std::string_view suffix = uri.scheme == "https" ? "s" : "+tls";
  uri.tls = uri.scheme.ends_with(suffix);
  if (uri.tls) uri.scheme.remove_suffix(suffix.size());
  return uri;
}

Nslb ParseNslb(std::string_view text) {
  const std::string_view naming = TakeUntil(&text, '+');
  return {naming.empty() ? "list" : naming, text.empty() ? "p2c" : text};
}

}  // namespace flare::internal
