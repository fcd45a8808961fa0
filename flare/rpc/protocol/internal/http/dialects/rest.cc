// Protobuf calls at the routes that google.api.http gives them. docs/reference/rest.md describes
// them.
#include <fmt/format.h>
#include <google/protobuf/descriptor.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/server/rest/transcoder.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/google_status.h"
#include "flare/rpc/protocol/internal/http/dialects/call_fields.h"
#include "flare/rpc/protocol/internal/http/dialects/table.h"

namespace flare::internal {
namespace {

constexpr std::string_view kJson = "application/json";
constexpr HttpHeaders::Field kJsonFields[] = {{"content-type", kJson}};

// Also the likes of application/merge-patch+json.
bool IsJson(std::string_view content_type) {
  const std::string_view name = TrimBlanks(TakeUntil(&content_type, ';'));
  return EqualsIgnoringCase(name, kJson) || name.ends_with("+json");
}

// Failures, as Google's APIs report them. There a fault in the request is an invalid argument.

// A fault in HTTP itself has a status of its own, which is neither of these two.
HttpStatus HttpStatusOf(const HttpExchange& exchange, int code) {
  const HttpStatus usual = exchange.FailureStatus();
  if (usual != HttpStatus::InternalServerError && usual != HttpStatus::NotFound) return usual;
  return static_cast<HttpStatus>(HttpStatusForWeb(code));
}

std::string JsonOf(const Status& failure, HttpStatus status) {
  int code = CodeForWeb(failure.code());
  if (code == rpc::STATUS_MALFORMED_DATA && status < HttpStatus::InternalServerError) {
    code = rpc::STATUS_INVALID_ARGUMENT;
  }
  if (status == HttpStatus::ContentTooLarge) code = rpc::STATUS_RESOURCE_EXHAUSTED;
  Status reported(code, failure.message());
  for (const Status::Detail& detail : failure.details()) reported.AddDetail(detail);
  return GoogleStatusJson(reported);
}

HttpResponse FailurePage(const HttpExchange& exchange, const ServerCall& call) {
  HttpResponse page;
  if (exchange.filter_answer()) {
    page = *exchange.filter_answer();
  } else {
    page.set_status(HttpStatusOf(exchange, call.status().code()));
    page.headers().Append("Content-Type", kJson);
    page.headers().Append("X-Content-Type-Options", "nosniff");  // It may quote the request.
    page.set_body(JsonOf(call.status(), page.status()));
  }
  AddExactFailure(call, &page.headers());
  AddMetadataFields(call.response_metadata(), &page.headers());
  return page;
}

// For a path whose routes take other methods.
class WrongMethodCall final : public ExchangeCall<ServerCall> {
 public:
  WrongMethodCall(HttpExchange& exchange, std::string_view path)
      : ExchangeCall(exchange),
        allowed_(exchange.connection().server().http_routes().AllowedMethods(path)) {
    exchange.Refuse(*this, HttpStatus::MethodNotAllowed, "this path takes only " + allowed_);
  }

 private:
  void WriteReply(const Payload& /*unused*/) override {
    HttpResponse page = FailurePage(exchange(), *this);
    if (!exchange().filter_answer()) page.headers().Append("Allow", allowed_);
    exchange().Respond(page);
  }
  int CountedCode() const override { return CodeToCount(status(), exchange()); }
  std::string_view protocol() const final { return "rest"; }

  const std::string allowed_;
};

// What both kinds of call do.
template <class Base>
class RestCall : public Base {
 public:
  RestCall(HttpExchange& exchange, const HttpRequestHead& head, const RestRoute& route)
      : Base(exchange), transcoder_(route.binding, head.target, head.content_type) {
    this->SetMethod(route.method);
    this->set_transcoder(&transcoder_);
    std::optional<CompressionAlgorithm> coding = kUncompressed;
    for (const auto& [name, value] : head.fields) {
      if (EqualsIgnoringCase(name, kContentEncoding)) {
        coding = AddContentEncoding(coding, value);
      } else if (EqualsIgnoringCase(name, kRpcTimeout)) {
        ReadTimeout(value, *this);
      } else {
        ReadCallField(name, value, *this);
      }
    }
    const std::optional<RestBody>& body = route.binding.request_body;
    if (body && !body->raw && !head.content_type.empty() && !IsJson(head.content_type)) {
      exchange.Refuse(
          *this, HttpStatus::UnsupportedMediaType,
          fmt::format("Content-Type is \"{}\", and must be {}", head.content_type, kJson));
    } else if (!coding) {
      exchange.Refuse(*this, HttpStatus::UnsupportedMediaType,
                      "Content-Encoding must be one of: gzip, deflate, identity");
    } else {
      this->compression().request.algorithm = *coding;
    }
  }

 protected:
  bool is_raw() const { return transcoder_.binding().response_body.raw; }

  // A browser must not guess at a type that the handler has not named.
  void DescribeRawBody(HttpHeaders* fields) const {
    const std::string& type = transcoder_.response_type();
    fields->Set("Content-Type", type.empty() ? "application/octet-stream" : type);
    fields->Set("X-Content-Type-Options", "nosniff");
  }

  void SendFailure() { this->exchange().Respond(FailurePage(this->exchange(), *this)); }

 private:
  bool PassFilters() final {
    if (!Base::PassFilters()) return false;
    if (const auto* query = this->exchange().filtered_query()) transcoder_.ReplaceQuery(*query);
    return true;
  }

  int CountedCode() const final { return CodeToCount(this->status(), this->exchange()); }
  std::string_view protocol() const final { return "rest"; }
  size_t HeadBytes() final { return Base::HeadBytes() + transcoder_.bytes(); }

  RestTranscoder transcoder_;
};

class UnaryCall final : public RestCall<ExchangeCall<ServerCall>> {
  using RestCall::RestCall;

  void WriteReply(const Payload& response) override {
    if (!status().ok()) return SendFailure();
    HttpHeaders others;
    AddMetadataFields(response_metadata(), &others);
    if (compression().reply != kUncompressed && response.size() != 0) {
      others.Append(kContentEncoding, "gzip");
      others.Append("Vary", kAcceptEncoding);
    }
    HttpResponseHead head{.fields = {.others = &others}, .body_bytes = response.size()};
    if (is_raw()) {
      DescribeRawBody(&others);
    } else {
      head.fields = {.list = kJsonFields, .constant = true, .others = &others};
    }
    exchange().Send({.head = &head, .message = &response, .last = true});
  }
};
static_assert(sizeof(UnaryCall) <= ServerCall::kMaxPooledBytes);

// Each message is a line {"result":...}, and a failure after the first is a line {"error":...}. Raw
// bodies are just joined, and a failure cuts them short.
class DownloadCall final : public RestCall<StreamingExchangeCall> {
  using RestCall::RestCall;

  Status Unwrap(NoncontiguousBuffer* message) override {
    return Decompress(compression().request, exchange().shared().max_body_bytes, message);
  }

  void Send(const Payload* message, bool /*last*/) override { Write(OutputOf(message)); }

  void WriteEnd(const Payload* message) override {
    if (!status().ok() && owes_head()) return SendFailure();
    HttpOutput output = OutputOf(message);
    output.cut_short = !status().ok() && is_raw();
    if (!status().ok() && !is_raw()) {
      const std::string error = JsonOf(status(), HttpStatusOf(exchange(), status().code()));
      output.bytes.Append(fmt::format("{{\"error\":{}}}\n", error));
    }
    if (response_metadata()) output.trailers.others = &response_metadata()->trailers;
    output.last = true;
    Write(std::move(output));
  }

  HttpOutput OutputOf(const Payload* message) const {
    HttpOutput output;
    if (!message) return output;
    if (!is_raw()) output.bytes.Append(R"({"result":)");
    message->AppendTo(&output.bytes);
    if (!is_raw()) output.bytes.Append("}\n");
    return output;
  }

  void Write(HttpOutput&& output) {
    if (!TakeHead()) return exchange().Send(std::move(output));
    HttpHeaders fields = response_metadata() ? response_metadata()->headers : HttpHeaders();
    is_raw() ? DescribeRawBody(&fields) : fields.Set("Content-Type", "application/x-ndjson");
    fields.Set("X-Accel-Buffering", "no");  // Or nginx holds the messages back.
    const HttpResponseHead head{.fields = {.others = &fields}};
    output.head = &head;
    exchange().Send(std::move(output));
  }
};

// Out of line, so that a server without REST does not pay for its registers.
[[gnu::noinline]] std::unique_ptr<ServerCall> MakeCall(HttpExchange& exchange,
                                                       const HttpRequestHead& head) {
  std::string_view target = head.target;
  std::string_view path = TakeUntil(&target, '?');
  if (path.empty()) path = "/";
  const auto [route, wrong_method] =
      exchange.connection().server().http_routes().FindRest(head.method, path);
  if (wrong_method) return std::make_unique<WrongMethodCall>(exchange, path);
  if (!route) return {};
  if (!IsSafe(head.method)) exchange.set_order(HttpExchange::Order::kAlone);
  if (!route->method->streams()) return std::make_unique<UnaryCall>(exchange, head, *route);
  auto call = std::make_unique<DownloadCall>(exchange, head, *route);
  if (route->method->descriptor()->client_streaming()) {
    exchange.Refuse(*call, HttpStatus::NotImplemented, "REST carries no stream from the client");
  }
  return call;
}

}  // namespace

std::unique_ptr<ServerCall> RestDialect(HttpExchange& exchange, const HttpRequestHead& head) {
  if (!exchange.connection().server().http_routes().has_rest()) return {};
  return MakeCall(exchange, head);
}

}  // namespace flare::internal
