// A URL, and on each further line the Location of a redirect. What is accepted reads back as it is
// printed, a channel takes it for the same one host, and credentials stay with the first origin.
// This only parses. It looks up no name and connects to nothing.

#include <string>
#include <string_view>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/http/internal/redirect.h"
#include "flare/rpc/naming/internal/host_list.h"
#include "flare/rpc/naming/internal/uri.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

using internal::Url;

void Check(const Url& url) {
  const std::string origin = url.Origin();
  const auto again = Url::Parse(origin + url.target);
  FLARE_CHECK(again && *again == url, "{}{}", origin, url.target);

  const auto uri = internal::ParseUri(origin);
  FLARE_CHECK(uri && uri->scheme == "http" && uri->tls == url.tls, "{}", origin);
  const auto hosts = internal::Host::ParseList(uri->target, uri->default_port);
  FLARE_CHECK(hosts && hosts->size() == 1, "{}", origin);
  const internal::Host& host = hosts->front();
  FLARE_CHECK(host.name.empty() ? host.servers.front().address.Port() == url.port
                                : host.name == url.host && host.port == url.port,
              "{}", origin);
}

}  // namespace

void Fuzz(std::string_view input) {
  auto url = Url::Parse(internal::TakeUntil(&input, '\n'));
  if (!url) {
    FLARE_CHECK(!url.error().message().empty());
    return;
  }
  Check(*url);

  HttpRequest request;
  request.headers().Set("Authorization", "secret");
  bool stayed = true;
  while (!input.empty()) {
    HttpResponse redirect;
    redirect.set_status(HttpStatus::Found);
    redirect.headers().Set("Location", internal::TakeUntil(&input, '\n'));
    const Url before = *url;
    if (!internal::FollowRedirect(redirect, &*url, &request).ok()) FLARE_CHECK(*url == before);
    Check(*url);
    FLARE_CHECK(url->tls || !before.tls);
    stayed &= url->tls == before.tls && url->host == before.host && url->port == before.port;
    FLARE_CHECK(request.headers().contains("Authorization") == stayed);
  }
}

}  // namespace flare::test
