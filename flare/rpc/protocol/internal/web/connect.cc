// Connect: a unary call is a plain POST, or a GET, and a stream is gRPC's records with a last one
// in JSON. brpc's HTTP stubs make the same unary calls. docs/reference/wire-formats.md has what we
// make of it.
#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/grpc/server.h"
#include "flare/rpc/protocol/internal/http/dialects/call_fields.h"
#include "flare/rpc/protocol/internal/http/dialects/table.h"
#include "flare/rpc/protocol/internal/web/wire.h"

namespace flare::internal {
namespace {

constexpr std::string_view kOwnPrefix = "Connect-";
constexpr std::string_view kVersion = "Connect-Protocol-Version";
constexpr std::string_view kTimeout = "Connect-Timeout-Ms";
constexpr std::string_view kStreamEncoding = "Connect-Content-Encoding";
constexpr std::string_view kStreamAcceptEncoding = "Connect-Accept-Encoding";
constexpr std::string_view kTrailerPrefix = "Trailer-";
constexpr char kEndFlag = 2;

struct MediaType {
  HttpHeaders::Field field;
  Encoding encoding;
};
using MediaTypes = std::span<const MediaType>;

constexpr MediaType kUnaryTypes[] = {
    {{"content-type", "application/proto"}, Encoding::kBinary},
    {{"content-type", "application/json"}, Encoding::kLenientJson},
    {{"content-type", "application/x-protobuf"}, Encoding::kBinary}};  // brpc has this one too.
constexpr MediaType kStreamTypes[] = {
    {{"content-type", "application/connect+proto"}, Encoding::kBinary},
    {{"content-type", "application/connect+json"}, Encoding::kLenientJson}};

const MediaType* FindMediaType(MediaTypes types, std::string_view content_type) {
  for (const MediaType& type : types) {
    if (content_type == type.field.value) return &type;  // As generated clients spell it.
  }
  const std::string_view name = TrimBlanks(TakeUntil(&content_type, ';'));
  for (const MediaType& type : types) {
    if (EqualsIgnoringCase(name, type.field.value)) return &type;
  }
  return nullptr;
}

bool AllowsGet(const Method& method) {
  return !method.streams() && method.descriptor()->options().idempotency_level() ==
                                  google::protobuf::MethodOptions::NO_SIDE_EFFECTS;
}

// Requests.

void ReadCoding(std::string_view value, ServerCall& call) {
  CompressionAlgorithm& algorithm = call.compression().request.algorithm;
  if (const auto coding = AddContentEncoding(algorithm, value)) return void(algorithm = *coding);
  call.Fail(
      Status(rpc::STATUS_NOT_SUPPORTED, "the compression must be one of: gzip, deflate, identity"));
}

void ReadOwnField(std::string_view name, std::string_view value, ServerCall& call) {
  if (EqualsIgnoringCase(name, kTimeout)) {
    if (const auto timeout_ms = ParseConnectTimeoutMs(value)) return call.SetTimeout(*timeout_ms);
    call.Fail(Status(rpc::STATUS_INVALID_ARGUMENT, "Connect-Timeout-Ms must be up to 10 digits"));
  } else if (value != "1" && EqualsIgnoringCase(name, kVersion)) {
    call.Fail(Status(rpc::STATUS_INVALID_ARGUMENT, "Connect-Protocol-Version must be 1"));
  }
}

// A client that does not say what it accepts can read what it has sent.
template <bool kStreams>
void ReadFields(const HttpRequestHead& head, ServerCall& call) {
  std::optional<bool> accepts_gzip;
  for (const auto& [name, value] : head.fields) {
    if (EqualsIgnoringCase(name, kStreams ? kStreamEncoding : kContentEncoding)) {
      ReadCoding(value, call);
    } else if (EqualsIgnoringCase(name, kStreams ? kStreamAcceptEncoding : kAcceptEncoding)) {
      accepts_gzip = value == "gzip" || AcceptsGzip(value);
    } else if (EqualsIgnoringCase(name.substr(0, kOwnPrefix.size()), kOwnPrefix)) {
      ReadOwnField(name, value, call);
    } else {
      call.AddMetadata(name, value);
      // Its parser knows only the names in the .proto file, and would drop the other fields.
      if (value.starts_with("brpc/") && call.encoding() == Encoding::kLenientJson &&
          EqualsIgnoringCase(name, "User-Agent")) [[unlikely]] {
        call.set_encoding(Encoding::kLenientJsonWithProtoNames);
      }
    }
  }
  CallCompression& compression = call.compression();
  if (accepts_gzip.value_or(compression.request.algorithm == rpc::COMPRESSION_ALGORITHM_GZIP)) {
    compression.acceptable = kGzipMask;
  }
}

// Calls.

// Also for a request that is no call of its method, whether or not that streams.
class UnaryCall final : public ExchangeCall<ServerCall> {
 public:
  UnaryCall(HttpExchange& exchange, const HttpRequestHead& head, const Method& method)
      : ExchangeCall(exchange), target_(method), is_get_(head.method == HttpMethod::Get) {
    if (!method.streams()) SetMethod(&method);
    if (head.method == HttpMethod::Post) {
      ReadPost(head);
    } else if (is_get_ && AllowsGet(method)) {
      ReadGet(head);
    } else {
      exchange.Refuse(*this, HttpStatus::MethodNotAllowed,
                      "a method is called with POST; with GET too, if it is unary and has "
                      "idempotency_level = NO_SIDE_EFFECTS");
    }
    if (!type_) return;
    set_encoding(type_->encoding);
    ReadFields</*kStreams=*/false>(head, *this);
  }

 private:
  void ReadPost(const HttpRequestHead& head) {
    if (!target_.streams()) type_ = FindMediaType(kUnaryTypes, head.content_type);
    if (type_) return;
    const MediaTypes types = target_.streams() ? MediaTypes(kStreamTypes) : kUnaryTypes;
    exchange().Refuse(*this, HttpStatus::UnsupportedMediaType,
                      fmt::format("Content-Type is \"{}\", and for this method must be {} or {}",
                                  head.content_type, types[0].field.value, types[1].field.value));
  }

  // A cache knows the request by its target, so a body must not change the answer.
  void ReadGet(const HttpRequestHead& head) {
    exchange().set_body_form(HttpExchange::BodyForm::kIgnored);
    const auto query = ParseConnectQuery(head.target);
    if (!query) return Fail(query.error());
    type_ = FindMediaType(kUnaryTypes, "application/" + query->codec);
    if (!type_) {
      return exchange().Refuse(*this, HttpStatus::UnsupportedMediaType,
                               "the parameter encoding must be proto or json");
    }
    ReadCoding(query->compression, *this);
    request().Append(query->message);
  }

  void WriteReply(const Payload& response) override {
    if (!status().ok()) return SendFailure();
    HttpResponseHead head{.fields = {.list = {&type_->field, 1}, .constant = true},
                          .body_bytes = response.size()};
    const bool gzipped = compression().reply != kUncompressed && response.size() != 0;
    HttpHeaders others;
    if (gzipped || is_get_ || response_metadata()) [[unlikely]] {
      if (gzipped) others.Append(kContentEncoding, "gzip");
      if (is_get_) others.Append("Vary", kAcceptEncoding);
      AddMetadataFields(response_metadata(), &others, kTrailerPrefix);
      head.fields.others = &others;
    }
    exchange().Send({.head = &head, .message = &response, .last = true});
  }

  void SendFailure() {
    HttpResponse response = IsAnsweredAsHttp() ? exchange().FailurePage() : ErrorResponse();
    if (response.status() == HttpStatus::MethodNotAllowed && AllowsGet(target_)) {
      response.headers().Set("Allow", "GET, POST");
    }
    AddExactFailure(*this, &response.headers());
    AddMetadataFields(response_metadata(), &response.headers(), kTrailerPrefix);
    exchange().Respond(response);
  }

  // Connect has no error for a request that is not Connect, nor for a filter's redirect.
  bool IsAnsweredAsHttp() const {
    if (const HttpResponse* answer = exchange().filter_answer()) {
      return answer->status() < HttpStatus::BadRequest;
    }
    const HttpStatus http_status = exchange().FailureStatus();
    return http_status == HttpStatus::MethodNotAllowed ||
           http_status == HttpStatus::UnsupportedMediaType ||
           http_status == HttpStatus::ExpectationFailed ||
           (http_status == HttpStatus::BadRequest && status().code() == rpc::STATUS_MALFORMED_DATA);
  }

  HttpResponse ErrorResponse() const {
    const Status failure = FailureToReport(exchange(), *this);
    HttpResponse response;
    response.set_status(HttpStatusOfConnectError(failure));
    response.headers().Append("Content-Type", "application/json");
    response.set_body(ConnectErrorJson(failure));
    return response;
  }

  int CountedCode() const override { return CodeToCount(status(), exchange()); }
  std::string_view protocol() const override { return "connect"; }

  const Method& target_;
  const MediaType* type_ = nullptr;
  const bool is_get_;
};
static_assert(sizeof(UnaryCall) <= ServerCall::kMaxPooledBytes);

class StreamCall final : public RecordStreamingCall {
 public:
  StreamCall(HttpExchange& exchange, const HttpRequestHead& head, const Method& method,
             const MediaType& type)
      : RecordStreamingCall(exchange), type_(type) {
    exchange.set_framing(&kRecords);
    SetMethod(&method);
    set_encoding(type.encoding);
    ReadFields</*kStreams=*/true>(head, *this);
  }

 private:
  void Send(const Payload* message, bool /*last*/) override {
    Write({.bytes = RecordOf(*message)});
  }

  void WriteEnd(const Payload* message) override {
    HttpHeaders trailers = response_metadata() ? response_metadata()->trailers : HttpHeaders();
    if (!status().ok()) AddExactFailure(*this, &trailers);
    const Status outcome = status().ok() ? Status() : FailureToReport(exchange(), *this);
    HttpOutput output{.bytes = LastRecordOf(message), .last = true};
    AppendEndRecord(kEndFlag, ConnectEndJson(outcome, trailers), &output.bytes);
    Write(std::move(output));
  }

  void Write(HttpOutput&& output) {
    if (!TakeHead()) return exchange().Send(std::move(output));
    HttpHeaders fields;
    fields.Append(type_.field.name, type_.field.value);
    if (may_gzip()) fields.Append(kStreamEncoding, "gzip");
    SendWithHead(exchange(), *this, std::move(fields), std::move(output));
  }

  std::string_view protocol() const override { return "connect"; }

  const MediaType& type_;
};

// Apart from ConnectDialect, which most requests that get there leave at once.
[[gnu::noinline]] std::unique_ptr<ServerCall> MakeCall(HttpExchange& exchange,
                                                       const HttpRequestHead& head,
                                                       const Method& method) {
  if (method.streams() && head.method == HttpMethod::Post) {
    if (const MediaType* type = FindMediaType(kStreamTypes, head.content_type)) {
      return std::make_unique<StreamCall>(exchange, head, method, *type);
    }
  }
  return std::make_unique<UnaryCall>(exchange, head, method);
}

}  // namespace

std::unique_ptr<ServerCall> ConnectDialect(HttpExchange& exchange, const HttpRequestHead& head) {
  const Method* method = exchange.connection().server().methods().FindUnlessRouted(head.target);
  return method && exchange.shared().speaks_connect ? MakeCall(exchange, head, *method) : nullptr;
}

}  // namespace flare::internal
