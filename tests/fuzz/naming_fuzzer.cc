// resolv.conf, and what a URI may hold beside host:port. This only parses. It looks up no name and
// connects to nothing.

#include "flare/base/logging.h"
#include "flare/rpc/naming/internal/resolv_conf.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/naming/internal/uri.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {

void Fuzz(std::string_view input) {
  internal::ResolvConf conf;
  conf.Apply(input);
  FLARE_CHECK(conf.Expand("a.b").size() <= conf.search.size() + 1 && !conf.Expand("a").empty());

  const std::string shown = internal::WithoutPassword(input);
  FLARE_CHECK(shown == input || shown.find("***@") != shown.npos);

  if (const auto uri = internal::ParseUri(input)) {
    const auto resolver = internal::NewListResolver({uri->target, "", uri->default_port});
    FLARE_CHECK(resolver || !resolver.error().message().empty());
  }
}

}  // namespace flare::test
