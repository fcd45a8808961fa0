#include "flare/rpc/naming/internal/uri.h"

#include <algorithm>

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
  const std::string_view naming = text.substr(0, text.find('+'));
  const std::string_view balancer = text.substr(std::min(naming.size() + 1, text.size()));
  return {naming.empty() ? "list" : naming, balancer.empty() ? "p2c" : balancer};
}

std::vector<std::string_view> SplitList(std::string_view list, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= list.size();) {
    const size_t end = std::min(list.find(separator, start), list.size());
    parts.push_back(list.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

}  // namespace flare::internal
