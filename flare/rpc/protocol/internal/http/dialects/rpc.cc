// Protobuf calls as POSTs to /rpc/pkg.Service.Method. docs/http.md describes them, and
// docs/protocols.md their streams.
#include <fmt/format.h>
#include <google/protobuf/descriptor.h>

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/http/dialects/table.h"

namespace flare::internal {
namespace {

// Proxies refuse a head, or trailers, of over 4 KiB.
constexpr size_t kMaxReasonFieldBytes = 2048;

void AddFailureFields(const Status& failure, HttpHeaders* fields) {
  fields->Append(kRpcErrorCode, std::to_string(failure.code()));
  fields->Append(kRpcErrorReason,
                 std::string_view(failure.message()).substr(0, kMaxReasonFieldBytes));
}

using MediaTypes = std::span<const RpcMediaType* const>;

const RpcMediaType* FindMediaType(MediaTypes spoken, std::string_view content_type) {
  if (content_type == spoken[0]->name) return spoken[0];  // As binary clients spell it.
  const std::string_view name = TrimBlanks(TakeUntil(&content_type, ';'));
  for (const RpcMediaType* type : spoken) {
    if (EqualsIgnoringCase(name, type->name)) return type;
  }
  return nullptr;
}

std::string WhyNoMediaType(MediaTypes spoken, std::string_view content_type) {
  std::string list;
  for (const RpcMediaType* type : spoken) list.append(list.empty() ? "" : ", ").append(type->name);
  return fmt::format("Content-Type is \"{}\", and must be one of: {}", content_type, list);
}

void ReadField(std::string_view name, std::string_view value, ServerCall& call) {
  if (EqualsIgnoringCase(name, kRpcTimeout)) {
    if (const auto timeout_ms = ParseDecimal<uint64_t>(value)) return call.SetTimeout(*timeout_ms);
    call.Fail(Status(rpc::STATUS_PARSE_REQUEST, "Rpc-Timeout is not a number of milliseconds"));
  } else if (EqualsIgnoringCase(name, kAcceptEncoding)) {
    if (value == "gzip" || AcceptsGzip(value)) call.compression().acceptable = kGzipMask;
  } else if (!IsReservedMetadataName(name)) {
    call.metadata().Append(name, value);
  }
}

// What both kinds of call do. Their replies repeat the type and the number of the request.
template <class Base>
class RpcCall : public Base {
 public:
  // Of several faults, the last one found is reported.
  RpcCall(HttpExchange& exchange, const HttpRequestHead& head) : Base(exchange) {
    std::optional<CompressionAlgorithm> coding = kUncompressed;
    bool bad_seqno = false;
    for (const auto& [name, value] : head.fields) {
      if (EqualsIgnoringCase(name, kRpcSeqNo)) {
        seqno_ = ParseDecimal<uint64_t>(value);
        bad_seqno |= !seqno_;
      } else if (EqualsIgnoringCase(name, kContentEncoding)) {
        coding = AddContentEncoding(coding, value);
      } else {
        ReadField(name, value, *this);
      }
    }
    if (seqno_) exchange.set_order(HttpExchange::Order::kAny);
    type_ = FindMediaType(exchange.shared().media_types, head.content_type);
    if (bad_seqno) {
      exchange.Refuse(*this, HttpStatus::BadRequest, "Rpc-SeqNo is not a decimal number");
    } else if (head.method != HttpMethod::Post) {
      exchange.Refuse(*this, HttpStatus::MethodNotAllowed, "a method is called with POST");
    } else if (!type_) {
      exchange.Refuse(*this, HttpStatus::UnsupportedMediaType,
                      WhyNoMediaType(exchange.shared().media_types, head.content_type));
    } else if (!coding) {
      exchange.Refuse(*this, HttpStatus::UnsupportedMediaType,
                      "Content-Encoding must be one of: gzip, deflate, identity");
    } else {
      this->set_encoding(type_->encoding);
      this->compression().request.algorithm = *coding;
    }
  }

 protected:
  // Sends `output` behind a head, which has the `extra` field unless its name is empty.
  void SendFirst(HttpHeaders::Field extra, std::optional<size_t> body_bytes, HttpOutput&& output) {
    const fmt::format_int number(seqno_.value_or(0));
    std::array<HttpHeaders::Field, 3> list{{{"Content-Type", type_->name}}};
    size_t count = 1;
    if (seqno_) list[count++] = {kRpcSeqNo, {number.data(), number.size()}};
    if (!extra.name.empty()) list[count++] = extra;
    const HttpResponseHead head{.fields = {{list.data(), count}}, .body_bytes = body_bytes};
    output.head = &head;
    this->exchange().Send(std::move(output));
  }

  void SendFailure() {
    HttpResponse page = this->exchange().FailurePage();
    if (seqno_) page.headers().Append(kRpcSeqNo, std::to_string(*seqno_));
    // Tencent's servers repeat the type even on a failure, so its clients may count on that.
    if (seqno_ && type_) page.headers().Set("Content-Type", type_->name);
    AddFailureFields(this->status(), &page.headers());
    if (this->never_started()) page.headers().Append(kRpcNeverStarted, "1");
    this->exchange().Respond(page);
  }

 private:
  const RpcMediaType* type_ = nullptr;
  std::optional<uint64_t> seqno_;
};

class UnaryCall final : public RpcCall<ExchangeCall<ServerCall>> {
  using RpcCall::RpcCall;

  void WriteReply(const Payload& response) override {
    if (!RefuseAttachment().ok()) return SendFailure();
    HttpHeaders::Field coding;
    if (compression().reply != kUncompressed && response.size())
      coding = {kContentEncoding, "gzip"};
    SendFirst(coding, response.size(), {.message = &response, .last = true});
  }
};

// Each message is one output, and so one chunk of HTTP/1.1. The status is in the trailers.
class DownloadCall final : public RpcCall<StreamingExchangeCall> {
  using RpcCall::RpcCall;

  void Send(const Payload* message, bool /*last*/) override { Write({.message = message}); }

  void WriteEnd(const Payload* message) override {
    if (!has_run()) return SendFailure();
    HttpHeaders trailers;
    status().ok() ? trailers.Append(kRpcErrorCode, kStreamSuccess)
                  : AddFailureFields(status(), &trailers);
    Write({.message = message, .trailers = {.others = &trailers}, .last = true});
  }

  void Write(HttpOutput&& output) {
    if (output.message && encoding() != Encoding::kBinary) {
      output.bytes.Append("\n");  // So that a tool which hides the chunks shows lines.
    } else if (output.message && output.message->size() == 0) {
      output.bytes.Append(kEmptyMessageChunk);
    }
    if (!TakeHead()) return exchange().Send(std::move(output));
    SendFirst({"Trailer", kRpcErrorCode}, std::nullopt, std::move(output));
  }
};

}  // namespace

std::unique_ptr<ServerCall> RpcDialect(HttpExchange& exchange, const HttpRequestHead& head) {
  if (!head.target.starts_with(kRpcPathPrefix) || exchange.shared().media_types.empty()) return {};
  std::string_view rest = head.target.substr(kRpcPathPrefix.size());
  const std::string_view name = TakeUntil(&rest, '?');
  const Method* method = exchange.connection().server().methods().Find(name);
  if (!method || !method->streams()) {
    auto call = std::make_unique<UnaryCall>(exchange, head);
    if (call->status().ok() && !method) call->Fail(MethodTable::NotFound(name));
    if (method) call->SetMethod(method);
    return call;
  }
  auto call = std::make_unique<DownloadCall>(exchange, head);
  call->SetMethod(method);
  if (call->status().ok() && method->descriptor()->client_streaming()) {
    call->Fail(Status(rpc::STATUS_NOT_SUPPORTED, "/rpc/ carries no stream from the client"));
  } else if (call->compression().request.algorithm != kUncompressed) {
    call->Fail(Status(rpc::STATUS_NOT_SUPPORTED, "streams are not compressed"));
  } else if (call->status().ok() && call->encoding() == Encoding::kBinary &&
             head.version == HttpVersion::V_2) {
    call->Fail(Status(rpc::STATUS_NOT_SUPPORTED,
                      "HTTP/2 has no chunks to part binary messages; ask for JSON, or use gRPC"));
  }
  return call;
}

}  // namespace flare::internal
