// The estimate of a parsed message's size, and the masking of secrets: both end on any bytes, and
// a message that parses takes not much more than was said.

#include <google/protobuf/descriptor.pb.h>

#include <cstdint>

#include "flare/base/internal/secret.h"
#include "flare/base/logging.h"
#include "flare/rpc/internal/call/parsed_size.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {

void Fuzz(std::string_view input) {
  using internal::Encoding;
  constexpr size_t kSlackBytes = 4096;
  FLARE_CHECK(internal::MaskSecrets(input).size() <= 3 * input.size());
  NoncontiguousBuffer bytes = CreateBufferSlow(input.substr(0, input.size() / 2));
  bytes.Append(CreateBufferSlow(input.substr(input.size() / 2)));
  for (const Encoding encoding : {Encoding::kBinary, Encoding::kJson, Encoding::kText}) {
    google::protobuf::DescriptorProto message;
    const size_t estimate = internal::EstimateParsedSize(bytes, encoding, message, SIZE_MAX);
    if (!internal::DecodeMessage(bytes, encoding, &message).ok()) continue;
    FLARE_CHECK(message.SpaceUsedLong() <= 8 * estimate + kSlackBytes);
  }
}

}  // namespace flare::test
