// The quick way to and from JSON, against protobuf's own.

#include "flare/base/logging.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/rpc/same_json.h"

namespace flare::test {

void Fuzz(std::string_view input) {
  const auto check = [](const std::optional<std::string>& difference) {
    FLARE_CHECK(!difference || difference->empty(), "{}", *difference);
  };
  for (const bool lenient : {false, true}) check(CompareParsing(std::string(input), lenient));
  Everything parsed;
  Everything message;
  if (!internal::ParsePlainJson(input, /*ignore_unknown=*/true, &parsed)) return;
  FLARE_CHECK(message.ParseFromString(parsed.SerializeAsString()));
  check(ComparePrinting(message, /*proto_names=*/false));
}

}  // namespace flare::test
