// The body of a PUT to /settings: it is taken or refused, and either answer is one printable line.

#include <cstdint>
#include <string>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/init/internal/settings.h"
#include "flare/init/live_flag.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {

LiveFlag<int32_t> count("count", 1, "Above zero.", [](int32_t n) { return n > 0; });
LiveFlag<std::string> text("text", "", "Any text.");

void Fuzz(std::string_view input) {
  HttpRequest request;
  request.set_method(HttpMethod::Put);
  request.set_body(input);
  HttpResponse response;
  HttpServerContext context;
  internal::NewSettingsPage({})->HandleRequest(request, &response, &context);
  const std::string answer = response.body();
  FLARE_CHECK(internal::IsUtf8(answer) && answer.find('\n') == answer.size() - 1);
  FLARE_CHECK_GT(count.Get(), 0);
}

}  // namespace flare::test
