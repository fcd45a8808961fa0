// Plain HTTP: requests for the server's handlers and filters.
#include "flare/rpc/protocol/internal/http/dialects/plain.h"

#include <memory>
#include <string>
#include <string_view>

#include "flare/base/logging.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/http/dialects/call_fields.h"
#include "flare/rpc/protocol/internal/http/dialects/table.h"

namespace flare::internal {
namespace {

class PlainCall final : public ExchangeCall<HttpCall> {
  using ExchangeCall::ExchangeCall;

  void Settle() override {
    if (status().ok() && !IsFinal(http_response().status())) {
      Fail(ReportBadStatus(*this, http_response()));
    }
  }

  void WriteReply(const Payload& /*unused*/) override {
    if (status().ok()) return exchange().Respond(http_response());
    exchange().Respond(exchange().FailurePage());
  }
};
static_assert(sizeof(PlainCall) <= ServerCall::kMaxPooledBytes);

// Gives `call` its request and its route.
template <class Call>
[[gnu::always_inline]] inline std::unique_ptr<ServerCall> Prepare(std::unique_ptr<Call> call,
                                                                  HttpExchange& exchange,
                                                                  const HttpRequestHead& head) {
  for (const auto& [name, value] : head.fields) {
    if (EqualsIgnoringCase(name, kRpcTimeout)) [[unlikely]]
      ReadTimeout(value, *call);
  }
  HttpRequest& request = call->http_request();
  exchange.Describe(head, &request);
  // No other dialect asks for it, as Tencent's clients send none.
  if (head.version == HttpVersion::V_1_1 &&
      !(head.authority.empty() ? request.headers().contains("Host")
                               : exchange.CopyFields().contains("Host"))) {
    exchange.Refuse(*call, HttpStatus::BadRequest, "HTTP/1.1 requires a Host field");
  } else if (!exchange.shared().speaks_http) {
    exchange.Refuse(*call, HttpStatus::UnsupportedMediaType,
                    "Content-Type must be application/grpc");
  }
  call->SetMethod(exchange.connection().server().http_routes().Find(request.path()));
  // It may change what the next request sees (RFC 9112, section 9.3.2).
  if (!IsSafe(head.method)) exchange.set_order(HttpExchange::Order::kAlone);
  return call;
}

// Null unless the request's handler streams, or may.
[[gnu::noinline]] std::unique_ptr<ServerCall> TryStream(HttpExchange& exchange,
                                                        const HttpRequestHead& head) {
  const std::string_view path = head.target.substr(0, head.target.find('?'));
  const HttpRoutes& routes = exchange.connection().server().http_routes();
  const HttpRoutes::Streaming streaming = routes.Streams(head.method, path.empty() ? "/" : path);
  if (streaming == HttpRoutes::Streaming::kNo) return nullptr;
  const bool whole = streaming == HttpRoutes::Streaming::kPerhaps;
  return Prepare(NewPlainStreamCall(exchange, head, whole), exchange, head);
}

}  // namespace

Status ReportBadStatus(const ServerCall& call, const HttpResponse& response) {
  FLARE_LOG_ERROR_EVERY_SECOND("{} set the status {}, which is not from 200 to 999",
                               call.method()->name(), static_cast<int>(response.status()));
  return Status(rpc::STATUS_FAILED, "the handler failed; the server's log has the cause");
}

std::unique_ptr<ServerCall> PlainDialect(HttpExchange& exchange, const HttpRequestHead& head) {
  if (exchange.connection().server().http_routes().has_streams()) [[unlikely]] {
    if (auto call = TryStream(exchange, head)) return call;
  }
  return Prepare(std::make_unique<PlainCall>(exchange), exchange, head);
}

}  // namespace flare::internal
