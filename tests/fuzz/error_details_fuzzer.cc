// Base64, binary metadata and google.rpc.Status: what is read and written again reads the same, and
// whatever details a peer sends, their JSON form is JSON.

#include <google/protobuf/struct.pb.h>

#include <string>
#include <string_view>

#include "flare/base/internal/base64.h"
#include "flare/base/logging.h"
#include "flare/rpc/internal/call/error_details.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/metadata.h"
#include "flare/rpc/protocol/internal/google_status.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

void CheckMetadata(std::string_view input) {
  Metadata metadata;
  if (!metadata.AppendHttpField("key-bin", input).ok()) {
    FLARE_CHECK(metadata.empty());
    return;
  }
  Metadata again;
  for (const auto& [name, value] : metadata.http_fields()) {
    FLARE_CHECK(again.AppendHttpField(name, value).ok());
  }
  FLARE_CHECK(again.TryGetMultiple("key-bin") == metadata.TryGetMultiple("key-bin"));
}

void CheckDetails(std::string_view base64) {
  Status failure(1400);
  internal::DecodeDetails(base64, &failure);
  FLARE_CHECK(failure.code() == 1400);
  const std::string written = internal::EncodeDetails(failure);
  Status again(1400);
  internal::DecodeDetails(written, &again);
  FLARE_CHECK(again.message().empty() && internal::EncodeDetails(again) == written);

  const Status relayed = internal::BoundDetails(failure, internal::kMaxDetailBytesInAField);
  FLARE_CHECK(internal::EncodeDetails(relayed).size() * 3 / 4 <= internal::kMaxDetailBytesInAField);
  google::protobuf::Struct parsed;
  const Status read = internal::ParseJson(internal::GoogleStatusJson(relayed), &parsed);
  FLARE_CHECK(read.ok(), "{}", read.message());
}

}  // namespace

void Fuzz(std::string_view input) {
  const std::string base64 = internal::EncodeBase64(input);
  FLARE_CHECK(internal::DecodeBase64(base64) == input);
  CheckMetadata(input);
  CheckDetails(base64);
}

}  // namespace flare::test
