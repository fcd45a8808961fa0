#include "tools/bench/programs/baseline_codec.h"

#include <strings.h>

#include <charconv>

#include "echo.pb.h"
#include "example/echo/workload.h"
#include "flare/http/internal/h1/parser.h"
#include "flare/http/internal/h1/writer.h"
#include "flare/rpc/internal/call/message_encoding.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "tools/bench/programs/loopback.h"

namespace flare::bench {
namespace {

constexpr size_t kMaxRequestBytes = size_t{64} << 20;
constexpr std::string_view kIdField = "Rpc-SeqNo";

std::optional<EchoCall> NextFrame(NoncontiguousBuffer& input) {
  internal::FlareFrameReader frames(input, kMaxRequestBytes);
  if (!frames.Next()) {
    if (!frames.error().ok()) Die(frames.error().message());
    return std::nullopt;
  }
  EchoCall call;
  call.id = frames.meta().id;
  frames.Take(&call.message, nullptr);
  return call;
}

void WriteHttpHead(uint64_t id, size_t body_bytes, NoncontiguousBuffer* output) {
  internal::HttpHeadWriter head;
  head.StatusLine(HttpStatus::OK);
  head.Field("Content-Type", "application/x-protobuf");
  head.Field(kIdField, id);
  head.Field("Content-Length", body_bytes);
  output->Append(head.End());
}

void WriteFlareHead(uint64_t id, size_t body_bytes, NoncontiguousBuffer* output) {
  internal::FlareMeta meta;
  meta.kind = internal::FlareMeta::Kind::kResponse;
  meta.id = id;
  output->Append(internal::FlareHead(meta, body_bytes, 0).bytes());
}

}  // namespace

class EchoDecoder::HttpDecoder final : private internal::HttpParser {
 public:
  HttpDecoder() : HttpParser(internal::HttpMessageKind::kRequest, kMaxRequestBytes) {}

  std::optional<EchoCall> Next(NoncontiguousBuffer& input) {
    const Result result = Parse(input);
    if (result == Result::kError) Die(error());
    if (result == Result::kNeedMore) return std::nullopt;
    EchoCall call{.http = true, .id = id_, .message = std::move(body())};
    Reset();
    return call;
  }

 private:
  void OnHeader(std::string_view name, std::string_view value) override {
    if (name.size() != kIdField.size()) return;
    if (strncasecmp(name.data(), kIdField.data(), name.size()) != 0) return;
    std::from_chars(value.data(), value.data() + value.size(), id_);
  }

  uint64_t id_ = 0;
};

EchoDecoder::EchoDecoder() = default;
EchoDecoder::~EchoDecoder() = default;

std::optional<EchoCall> EchoDecoder::Next(NoncontiguousBuffer& input) {
  if (input.Empty()) return std::nullopt;
  if (!std::exchange(began_, true) &&
      input.FirstContiguous()[0] != internal::FlareFormat::kMagic[0]) {
    http_ = std::make_unique<HttpDecoder>();
  }
  return http_ ? http_->Next(input) : NextFrame(input);
}

void Answer(const EchoCall& call, NoncontiguousBuffer* output) {
  using internal::Encoding;
  example::protobuf_echo::EchoRequest request;
  example::protobuf_echo::EchoResponse response;
  if (!internal::DecodeMessage(call.message, Encoding::kBinary, &request).ok()) {
    Die("a request does not parse");
  }
  example::OccupyThread();
  response.set_body(request.body());

  internal::Payload body;
  if (!body.Encode(response, Encoding::kBinary).ok()) Die("a response does not serialise");
  (call.http ? WriteHttpHead : WriteFlareHead)(call.id, body.size(), output);
  body.AppendTo(output);
}

}  // namespace flare::bench
