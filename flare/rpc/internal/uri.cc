#include "flare/rpc/internal/uri.h"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>
#include <memory>
#include <string>

#include "flare/fiber/blocking_region.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

Status Invalid(std::string why) { return Status(rpc::STATUS_INVALID_CHANNEL, std::move(why)); }

Expected<Endpoint, Status> Resolve(std::string_view text) {
  if (const auto literal = EndpointFromString(text)) return *literal;
  const size_t colon = text.find(':');
  // Reading the port as part of a literal checks it by the same rules.
  if (colon == 0 || colon == std::string_view::npos ||
      !EndpointFromString(fmt::format("0.0.0.0{}", text.substr(colon)))) {
    return Invalid(fmt::format("\"{}\" is not host:port, [ipv6]:port or unix:path", text));
  }
  const std::string host(text.substr(0, colon));
  const std::string port(text.substr(colon + 1));
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const fiber::BlockingRegion blocking;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found)) {
    return Invalid(fmt::format("cannot resolve {}: {}", host, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  const addrinfo* chosen = found;
  while (chosen && chosen->ai_family != AF_INET) chosen = chosen->ai_next;  // Most servers' family.
  if (!chosen) chosen = found;
  return Endpoint(chosen->ai_addr, chosen->ai_addrlen);
}

}  // namespace

Expected<Uri, Status> ParseUri(std::string_view text) {
  const size_t separator = text.find("://");
  if (separator == std::string_view::npos) {
    return Invalid("it lacks a protocol, as in flare://127.0.0.1:5567");
  }
  Uri uri{.scheme = text.substr(0, separator), .target = text.substr(separator + 3)};
  if (uri.target.ends_with('/')) uri.target.remove_suffix(1);
  return uri;
}

Expected<std::vector<ServerAddress>, Status> ResolveAddressList(std::string_view list) {
  std::vector<ServerAddress> addresses;
  for (size_t start = 0; start <= list.size();) {
    const size_t end = std::min(list.find(',', start), list.size());
    const std::string_view text = list.substr(start, end - start);
    auto address = Resolve(text);
    if (!address) return address.error();
    addresses.push_back({*address, std::string(address->Family() == AF_UNIX ? "localhost" : text)});
    start = end + 1;
  }
  return addresses;
}

}  // namespace flare::internal
