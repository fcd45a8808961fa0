// A request's target, a line's end, and a body, for each route of library.proto whose path matches.
// A refusal has a reason. What is accepted is a valid message, and its response is JSON.

#include <google/protobuf/descriptor.h>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/http/internal/router.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/internal/server/rest/transcoder.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/rest/library.pb.h"

namespace flare::test {
namespace {

using internal::RestBinding;
using Router = internal::HttpRouter<std::vector<RestBinding>>;

const Router& Routes() {
  static Router router;
  [[maybe_unused]] static const bool filled = [] {
    const auto bindings =
        internal::ReadRestBindings(*Item::descriptor()->file()->service(0)->method(0));
    for (const RestBinding& binding : *bindings) router.Add(binding.path).push_back(binding);
    return true;
  }();
  return router;
}

void Transcode(const RestBinding& binding, std::string_view target, std::string_view body) {
  internal::RestTranscoder transcoder(binding, target, "text/plain");
  Item item;
  transcoder.Weigh(CreateBufferSlow(body), item, size_t{1} << 20);
  if (const Status refusal = transcoder.Decode(CreateBufferSlow(body), &item); !refusal.ok()) {
    FLARE_CHECK(!refusal.message().empty());
    return;
  }
  FLARE_CHECK(Item().ParseFromString(item.SerializeAsString()));
  internal::Payload payload;
  if (!transcoder.Encode(item, &payload).ok() || binding.response_body.raw) return;
  std::string json(payload.size(), 0);
  payload.CopyTo(json.data());
  google::protobuf::Value value;
  const Status parsed = internal::ParseJson(json, &value);
  FLARE_CHECK(parsed.ok() || std::ranges::count(json, '{') + std::ranges::count(json, '[') > 16,
              "{} in {}", parsed.message(), json);  // A Value cannot nest as deeply as an Item.
}

}  // namespace

void Fuzz(std::string_view input) {
  const std::string_view target = internal::TakeUntil(&input, '\n');
  Routes().Find(target.substr(0, target.find('?')), [&](const std::vector<RestBinding>& bindings) {
    for (const RestBinding& binding : bindings) Transcode(binding, target, input);
    return false;
  });
}

}  // namespace flare::test
