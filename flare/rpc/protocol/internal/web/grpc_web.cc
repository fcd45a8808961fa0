// gRPC-Web, after gRPC's document of that name: gRPC with its trailers in the body, where a page
// can read them. docs/reference/wire-formats.md has what we make of it.
#include <algorithm>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "flare/base/internal/base64.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/grpc/server.h"
#include "flare/rpc/protocol/internal/grpc/wire.h"
#include "flare/rpc/protocol/internal/http/dialects/table.h"
#include "flare/rpc/protocol/internal/web/wire.h"

namespace flare::internal {
namespace {

constexpr std::string_view kMediaType = "application/grpc-web";
constexpr std::string_view kTextMediaType = "application/grpc-web-text";
constexpr char kTrailersFlag = '\x80';

struct Form {
  Encoding encoding;
  bool base64;
};

std::optional<Form> FormOf(std::string_view content_type) {
  std::string_view codec = TrimBlanks(TakeUntil(&content_type, ';'));
  const std::string_view type = TakeUntil(&codec, '+');
  const auto encoding = codec.empty() ? Encoding::kBinary : EncodingOfCodec(codec);
  if (!encoding || (type != kMediaType && type != kTextMediaType)) return std::nullopt;
  return Form{*encoding, type == kTextMediaType};
}

bool AsksForText(const HttpRequestHead& head) {
  return std::ranges::any_of(head.fields, [](const HttpHeaders::Field& field) {
    return EqualsIgnoringCase(field.name, "Accept") && field.value.starts_with(kTextMediaType);
  });
}

NoncontiguousBuffer ToPaddedBase64(const NoncontiguousBuffer& bytes) {
  std::string text = EncodeBase64(FlattenSlow(bytes));
  text.append((4 - text.size() % 4) % 4, '=');
  return CreateBufferSlow(text);
}

// What both kinds of call do.
template <class Base>
class WebCall : public Base {
 public:
  WebCall(HttpExchange& exchange, bool base64) : Base(exchange), base64_(base64) {}

 protected:
  // A response that is sent in one part says how long it is.
  void Write(NoncontiguousBuffer records, bool with_head, bool gzip, bool last) {
    HttpOutput output{.bytes = base64_ ? ToPaddedBase64(records) : std::move(records),
                      .last = last};
    if (!with_head) return this->exchange().Send(std::move(output));
    HttpHeaders fields;
    fields.Append("Content-Type", std::string(base64_ ? kTextMediaType : kMediaType) +
                                      (this->encoding() == Encoding::kBinary ? "+proto" : "+json"));
    if (gzip) fields.Append(kGrpcEncoding, "gzip");
    SendWithHead(this->exchange(), *this, std::move(fields), std::move(output));
  }

  // Also a failure goes in the body, as proxies allow a head little room.
  void End(NoncontiguousBuffer records, bool with_head, bool gzip) {
    HttpExchange& exchange = this->exchange();
    HttpHeaders trailers;
    if (this->status().ok()) {
      if (this->response_metadata()) trailers = this->response_metadata()->trailers;
      trailers.Append("grpc-status", "0");
    } else if (exchange.FailureStatus() == HttpStatus::MethodNotAllowed) {
      return exchange.Respond(exchange.FailurePage());
    } else {
      trailers = GrpcFailureTrailers(exchange, *this);
    }
    std::string lines;
    for (const auto& [name, value] : trailers) {
      std::ranges::transform(name, std::back_inserter(lines), ToLower);
      lines.append(": ").append(value).append("\r\n");
    }
    AppendEndRecord(kTrailersFlag, lines, &records);
    Write(std::move(records), with_head, gzip, /*last=*/true);
  }

 private:
  std::string_view protocol() const override { return "grpc-web"; }

  const bool base64_;
};

class WebUnaryCall final : public WebCall<ExchangeCall<ServerCall>> {
  using WebCall::WebCall;

  void WriteReply(const Payload& response) override {
    if (!status().ok()) return End({}, /*with_head=*/true, /*gzip=*/false);
    const bool gzip = compression().reply != kUncompressed;
    End(MakeGrpcRecord(response, gzip), /*with_head=*/true, gzip);
  }
};
static_assert(sizeof(WebUnaryCall) <= ServerCall::kMaxPooledBytes);

class WebStreamingCall final : public WebCall<RecordStreamingCall> {
  using WebCall::WebCall;

  void Send(const Payload* message, bool /*last*/) override {
    Write(RecordOf(*message), TakeHead(), may_gzip(), /*last=*/false);
  }
  void WriteEnd(const Payload* message) override {
    End(LastRecordOf(message), TakeHead(), may_gzip());
  }
};

}  // namespace

std::unique_ptr<ServerCall> GrpcWebDialect(HttpExchange& exchange, const HttpRequestHead& head) {
  if (!head.content_type.starts_with(kMediaType) || !exchange.shared().speaks_grpc_web) return {};
  const std::optional<Form> form = FormOf(head.content_type);
  const Method* method = exchange.connection().server().methods().FindUnlessRouted(head.target);
  if (!form || !method) return {};
  const bool answers_in_base64 = form->base64 || AsksForText(head);
  std::unique_ptr<ServerCall> call;
  if (method->streams()) {
    call = std::make_unique<WebStreamingCall>(exchange, answers_in_base64);
  } else {
    call = std::make_unique<WebUnaryCall>(exchange, answers_in_base64);
  }
  exchange.set_framing(&kRecords);
  if (form->base64) exchange.set_body_form(HttpExchange::BodyForm::kBase64);
  call->SetMethod(method);
  call->set_encoding(form->encoding);
  ReadGrpcFields(head, *call);
  if (head.method != HttpMethod::Post) {
    exchange.Refuse(*call, HttpStatus::MethodNotAllowed, "a method is called with POST");
  }
  return call;
}

}  // namespace flare::internal
