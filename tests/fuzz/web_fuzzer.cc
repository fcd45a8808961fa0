// What Connect, gRPC-Web and CORS parse beside HTTP and records: a query, a timeout, a body of
// base64 and an origin. Also the JSON into which Connect puts a peer's words.

#include <google/protobuf/struct.pb.h>

#include <optional>
#include <string>

#include "flare/base/internal/base64.h"
#include "flare/base/logging.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/internal/server/cors_policy.h"
#include "flare/rpc/protocol/internal/http/base64_body.h"
#include "flare/rpc/protocol/internal/web/wire.h"
#include "flare/rpc/status_code.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

std::optional<std::string> DecodeBody(Pieces pieces) {
  internal::Base64Body body;
  std::string bytes;
  for (NoncontiguousBuffer& piece : pieces) {
    if (!body.Decode(&piece)) return std::nullopt;
    bytes += FlattenSlow(piece);
  }
  return bytes;
}

}  // namespace

void Fuzz(std::string_view input) {
  const auto query = internal::ParseConnectQuery(input);
  FLARE_CHECK(query ? query->message.size() < input.size() : !query.error().message().empty());
  FLARE_CHECK(internal::ParseConnectTimeoutMs(input).value_or(1) - 1 < 9'999'999'999);

  FLARE_CHECK(DecodeBody(Whole(input)) == DecodeBody(Split(input)));
  std::string text = internal::EncodeBase64(input);
  text.append((4 - text.size() % 4) % 4, '=');
  FLARE_CHECK(DecodeBody(Split(text + text)) == std::string(input).append(input));

  const std::string origin(input);
  if (const auto policy = internal::CorsPolicy::From({&origin, 1}); policy && origin != "*") {
    FLARE_CHECK((*policy)->GrantTo(origin + ".example") == internal::CorsPolicy::Grant::kNone);
  }

  HttpHeaders trailers;
  trailers.Append("x-" + origin, input);
  Status failure(rpc::STATUS_FAILED, origin);
  failure.AddDetail(Status::Detail{origin, origin});
  google::protobuf::Struct end;
  FLARE_CHECK(internal::ParseJson(internal::ConnectEndJson(failure, trailers), &end).ok());
  FLARE_CHECK(end.fields_size() == 2);
}

}  // namespace flare::test
