// gRPC's server, as a dialect of HTTP. docs/reference/grpc.md describes it.
#include "flare/rpc/protocol/internal/grpc/server.h"

#include <fmt/format.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/grpc/wire.h"
#include "flare/rpc/protocol/internal/http/dialects/table.h"

namespace flare::internal {
namespace {

// Replies.

constexpr HttpHeaders::Field kHead[] = {{"content-type", kGrpcMediaType}, {kGrpcEncoding, "gzip"}};
constexpr HttpHeaders::Field kSuccess[] = {{"grpc-status", "0"}};

// It has no Date, which clients would take for metadata.
HttpResponseHead MakeHead(const ServerCall& call, bool gzip) {
  const HttpHeaders* others =
      call.response_metadata() ? &call.response_metadata()->headers : nullptr;
  return {.fields = {{kHead, gzip ? 2U : 1U}, /*constant=*/true, others}, .dated = false};
}

void SendFailure(HttpExchange& exchange, const ServerCall& call, bool with_head) {
  if (exchange.FailureStatus() == HttpStatus::MethodNotAllowed) {
    return exchange.Respond(exchange.FailurePage());
  }
  const HttpHeaders trailers = GrpcFailureTrailers(exchange, call);
  const ResponseMetadata* metadata = call.response_metadata();
  // A failure that is all there is to say goes in the head, which lets gRPC's clients retry it.
  const bool trailers_only = with_head && (!metadata || metadata->headers.empty());
  HttpResponseHead head = MakeHead(call, /*gzip=*/false);
  if (trailers_only) head.fields.others = &trailers;
  exchange.Send({.head = with_head ? &head : nullptr,
                 .trailers = {.others = trailers_only ? nullptr : &trailers},
                 .last = true});
}

// The end of a response, with `message` if that is not null.
void SendSuccess(HttpExchange& exchange, ServerCall& call, const Payload* message, bool with_head) {
  const bool gzip = message && call.compression().reply != kUncompressed;
  const ResponseMetadata* metadata = call.response_metadata();
  const HttpResponseHead head = MakeHead(call, gzip);
  exchange.Send(
      {.head = with_head ? &head : nullptr,
       .bytes = message ? MakeGrpcRecord(*message, gzip) : NoncontiguousBuffer(),
       .trailers = {kSuccess, /*constant=*/true, metadata ? &metadata->trailers : nullptr},
       .last = true});
}

class GrpcUnaryCall final : public ExchangeCall<ServerCall> {
  using ExchangeCall::ExchangeCall;

  void WriteReply(const Payload& response) override {
    if (!status().ok()) return SendFailure(exchange(), *this, /*with_head=*/true);
    SendSuccess(exchange(), *this, &response, /*with_head=*/true);
  }
};
static_assert(sizeof(GrpcUnaryCall) <= ServerCall::kMaxPooledBytes);

class GrpcStreamingCall final : public RecordStreamingCall {
  using RecordStreamingCall::RecordStreamingCall;

  void Send(const Payload* message, bool /*last*/) override {
    constexpr size_t kMaxSmallBytes = 1024;
    if (message->size() <= kMaxSmallBytes && !owes_head() && ChooseCompression() == kUncompressed) {
      char record[kGrpcPrefixBytes + kMaxSmallBytes];
      WriteGrpcPrefix(message->size(), /*compressed=*/false, record);
      message->CopyTo(record + kGrpcPrefixBytes);
      return exchange().SendMore({record, kGrpcPrefixBytes + message->size()});
    }
    const HttpResponseHead head = MakeHead(*this, may_gzip());
    exchange().Send({.head = TakeHead() ? &head : nullptr, .bytes = RecordOf(*message)});
  }

  void WriteEnd(const Payload* message) override {
    status().ok() ? SendSuccess(exchange(), *this, message, TakeHead())
                  : SendFailure(exchange(), *this, TakeHead());
  }
};

// Requests.

Status UnwrapRequest(ServerCall& call) {
  Packing& packing = call.compression().request;
  return OpenGrpcRecord(std::exchange(packing.algorithm, kUncompressed), &call.request(), &packing);
}

void ReadField(std::string_view name, std::string_view value, ServerCall& call) {
  if (EqualsIgnoringCase(name, kGrpcTimeout)) {
    const auto timeout_ms = ParseGrpcTimeoutMs(value);
    if (timeout_ms) return call.SetTimeout(*timeout_ms);
    call.Fail(Status(rpc::STATUS_MALFORMED_DATA, "grpc-timeout must be up to 8 digits and a unit"));
  } else if (EqualsIgnoringCase(name, kGrpcAcceptEncoding)) {
    if (value == kGrpcReadableEncodings || ListHas(value, "gzip")) {
      call.compression().acceptable = kGzipMask;
    }
  } else if (EqualsIgnoringCase(name, kGrpcEncoding)) {
    const auto encoding = ParseGrpcEncoding(value);
    if (encoding) return void(call.compression().request.algorithm = *encoding);
    call.Fail(Status(rpc::STATUS_NOT_SUPPORTED,
                     fmt::format("grpc-encoding must be one of {}", kGrpcReadableEncodings)));
  } else {
    call.AddMetadata(name, value);
  }
}

}  // namespace

constexpr HttpFraming kRecords = {.measure = MeasureGrpcRecord, .unwrap = UnwrapRequest};

void ReadGrpcFields(const HttpRequestHead& head, ServerCall& call) {
  for (const auto& [name, value] : head.fields) ReadField(name, value, call);
}

Status FailureToReport(const HttpExchange& exchange, const ServerCall& call) {
  const HttpStatus http_status = exchange.FailureStatus();
  const bool too_large = http_status == HttpStatus::ContentTooLarge ||
                         http_status == HttpStatus::RequestHeaderFieldsTooLarge;
  return too_large ? Status(rpc::STATUS_RESOURCE_EXHAUSTED, call.status().message())
                   : call.status();
}

HttpHeaders GrpcFailureTrailers(const HttpExchange& exchange, const ServerCall& call) {
  HttpHeaders trailers;
  AddGrpcFailure(FailureToReport(exchange, call), call.never_started(), &trailers);
  if (call.status().code() == rpc::STATUS_NOT_SUPPORTED) {
    trailers.Append(kGrpcAcceptEncoding, kGrpcReadableEncodings);
  }
  if (const ResponseMetadata* metadata = call.response_metadata()) {
    for (const auto& [name, value] : metadata->trailers) trailers.Append(name, value);
  }
  return trailers;
}

void SendWithHead(HttpExchange& exchange, const ServerCall& call, HttpHeaders fields,
                  HttpOutput&& output) {
  if (const ResponseMetadata* metadata = call.response_metadata()) {
    for (const auto& [name, value] : metadata->headers) fields.Append(name, value);
  }
  HttpResponseHead head{.fields = {.others = &fields}};
  if (output.last) {
    head.body_bytes = output.bytes.ByteSize();
  } else {
    fields.Set("X-Accel-Buffering", "no");  // Or nginx holds the messages back.
  }
  output.head = &head;
  exchange.Send(std::move(output));
}

// The stream is aborted here, as its reader would report any fault as one of parsing.
Status RecordStreamingCall::Unwrap(NoncontiguousBuffer* message) {
  compression().last_read_was_compressed = IsCompressedGrpcRecord(*message);
  Status fault = UnwrapGrpcRecord(compression().request.algorithm,
                                  exchange().shared().max_body_bytes, message);
  if (fault.code() == EMSGSIZE) {
    stream()->Abort(Status(rpc::STATUS_RESOURCE_EXHAUSTED, fault.message()));
  } else if (fault.code() == rpc::STATUS_MALFORMED_DATA) {
    stream()->Abort(fault);
  }
  return fault;
}

// HTTP/1.0 has no trailers.
std::unique_ptr<ServerCall> GrpcDialect(HttpExchange& exchange, const HttpRequestHead& head) {
  if (!IsGrpcMediaType(head.content_type) || head.version == HttpVersion::V_1_0) return {};
  const bool spoken = exchange.shared().speaks_grpc;
  const Method* method =
      spoken ? exchange.connection().server().methods().FindAt(head.target) : nullptr;
  std::unique_ptr<ServerCall> call;
  if (method && method->streams()) {
    call = std::make_unique<GrpcStreamingCall>(exchange);
  } else {
    call = std::make_unique<GrpcUnaryCall>(exchange);
  }
  exchange.set_framing(&kRecords);
  if (method) {
    call->SetMethod(method);
    ReadGrpcFields(head, *call);
  } else {
    call->Fail(spoken ? MethodTable::NotFound(head.target)
                      : Status(rpc::STATUS_METHOD_NOT_FOUND, "this port does not serve gRPC"));
  }
  if (head.method != HttpMethod::Post) {
    exchange.Refuse(*call, HttpStatus::MethodNotAllowed, "a method is called with POST");
  }
  return call;
}

}  // namespace flare::internal
