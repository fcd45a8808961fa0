// URIs, lists of hosts and endpoints: a refusal has a reason, and an endpoint reads back as it is
// printed. This only parses. It looks up no name and connects to nothing.

#include "flare/base/endpoint.h"
#include "flare/base/logging.h"
#include "flare/rpc/naming/internal/host_list.h"
#include "flare/rpc/naming/internal/uri.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

void CheckHostList(std::string_view text) {
  const auto hosts = internal::Host::ParseList(text);
  if (!hosts) {
    FLARE_CHECK(!hosts.error().message().empty());
    return;
  }
  for (const internal::Host& host : *hosts) FLARE_CHECK(host.name.empty() != host.servers.empty());
}

}  // namespace

void Fuzz(std::string_view input) {
  const auto uri = internal::ParseUri(input);
  const std::string_view target = uri ? uri->target : input;
  CheckHostList(target);
  if (const auto endpoint = EndpointFromString(target)) {
    FLARE_CHECK(EndpointFromString(endpoint->ToString()) == endpoint, "{}", endpoint->ToString());
  }
  const internal::Nslb nslb = internal::ParseNslb(input);
  FLARE_CHECK(!nslb.naming.empty() && !nslb.balancer.empty());
}

}  // namespace flare::test
