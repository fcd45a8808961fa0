// The flag that gives methods their limits: a refusal has a reason, and each method that is
// accepted has a name and a limit.

#include "flare/base/logging.h"
#include "flare/rpc/internal/server/method_limits.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {

void Fuzz(std::string_view input) {
  const auto parsed = internal::ParseMethodLimits(input);
  if (!parsed) {
    FLARE_CHECK(!parsed.error().message().empty());
    return;
  }
  for (const auto& [name, limits] : *parsed) {
    FLARE_CHECK(!name.empty() && input.find(name) != std::string_view::npos);
    FLARE_CHECK(limits.max_ongoing_requests || limits.max_queueing_delay || limits.automatic_limit);
  }
}

}  // namespace flare::test
