// Protobuf calls as POSTs to /rpc/pkg.Service.Method. docs/reference/http.md describes them, and
// docs/reference/wire-formats.md their streams.
#include <fmt/format.h>
#include <google/protobuf/descriptor.h>

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/error_details.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/google_status.h"
#include "flare/rpc/protocol/internal/http/dialects/call_fields.h"
#include "flare/rpc/protocol/internal/http/dialects/table.h"

namespace flare::internal {
namespace {

// Proxies refuse a head, or trailers, of over 4 KiB.
constexpr size_t kMaxReasonFieldBytes = 2048;
constexpr size_t kMaxReasonBytesBesideDetails = 512;
constexpr size_t kMaxEndFrameReasonBytes = size_t{60} * 1024;

void AddFailureFields(const Status& failure, HttpHeaders* fields) {
  fields->Append(kRpcErrorCode, std::to_string(failure.code()));
  const bool detailed = !failure.details().empty();
  const size_t most = detailed ? kMaxReasonBytesBesideDetails : kMaxReasonFieldBytes;
  fields->Append(kRpcErrorReason, std::string_view(failure.message()).substr(0, most));
  if (detailed) fields->Append(kRpcErrorDetails, EncodeDetails(failure));
}

void AppendFrameHead(StreamFrameKind kind, size_t size, NoncontiguousBuffer* out) {
  std::array<char, kStreamFrameHeadBytes> head{static_cast<char>(kind)};
  for (size_t i = head.size() - 1; i != 0; --i, size >>= 8) head[i] = static_cast<char>(size);
  out->Append(std::string_view(head.data(), head.size()));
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

// What both kinds of call do. Their replies repeat the type and the number of the request.
template <class Base>
class RpcCall : public Base {
 public:
  // Of several faults, the last one found is reported.
  RpcCall(HttpExchange& exchange, const HttpRequestHead& head) : Base(exchange) {
    std::optional<CompressionAlgorithm> coding = kUncompressed;
    std::optional<uint64_t> timeout_ms = 0;
    bool bad_seqno = false;
    for (const auto& [name, value] : head.fields) {
      if (EqualsIgnoringCase(name, kRpcSeqNo)) {
        seqno_ = ParseDecimal<uint64_t>(value);
        bad_seqno |= !seqno_;
      } else if (EqualsIgnoringCase(name, kContentEncoding)) {
        coding = AddContentEncoding(coding, value);
      } else if (EqualsIgnoringCase(name, kRpcTimeout)) {
        timeout_ms = ParseDecimal<uint64_t>(value);
      } else if (EqualsIgnoringCase(name, kRpcFraming)) {
        framed_ = value == kLengthFraming;
      } else {
        ReadCallField(name, value, *this);
      }
    }
    if (!timeout_ms) {
      this->Fail(Status(rpc::STATUS_PARSE_REQUEST, "Rpc-Timeout is not a number of milliseconds"));
    } else if (!IsTencentsStream(exchange)) {
      this->SetTimeout(*timeout_ms);
    }
    if (seqno_ && !framed_) exchange.set_order(HttpExchange::Order::kAny);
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
  bool framed() const { return framed_; }
  bool has_seqno() const { return seqno_.has_value(); }

  // Sends `output` behind a head, which also has the `others` unless that is null.
  void SendFirst(const HttpHeaders* others, std::optional<size_t> body_bytes, HttpOutput&& output) {
    const fmt::format_int number(seqno_.value_or(0));
    std::array<HttpHeaders::Field, 2> list{{{"Content-Type", type_->name}}};
    size_t count = 1;
    if (seqno_) list[count++] = {kRpcSeqNo, {number.data(), number.size()}};
    const HttpResponseHead head{.fields = {.list = {list.data(), count}, .others = others},
                                .body_bytes = body_bytes};
    output.head = &head;
    this->exchange().Send(std::move(output));
  }

  void SendFailure() {
    this->Fail(BoundDetails(this->status(), kMaxDetailBytesInAField));
    HttpResponse page = this->exchange().FailurePage();
    if (seqno_) page.headers().Append(kRpcSeqNo, std::to_string(*seqno_));
    // Tencent's servers repeat the type even on a failure, so its clients may count on that.
    if (seqno_ && type_) page.headers().Set("Content-Type", type_->name);
    AddFailureFields(this->status(), &page.headers());
    AddMetadataFields(this->response_metadata(), &page.headers());
    if (this->never_started()) page.headers().Append(kRpcNeverStarted, "1");
    this->exchange().Respond(page);
  }

 private:
  // That client gives a stream the timeout of its unary calls, and does not expect it to hold.
  bool IsTencentsStream(const HttpExchange& exchange) const {
    return std::is_base_of_v<StreamingCall, Base> && seqno_ && !framed_ &&
           exchange.shared().head.authority.empty() && !exchange.CopyFields().contains("Host");
  }

  int CountedCode() const final { return CodeToCount(this->status(), this->exchange()); }
  std::string_view protocol() const final { return type_ ? type_->protocol : "http"; }

  const RpcMediaType* type_ = nullptr;
  std::optional<uint64_t> seqno_;
  bool framed_ = false;
};

class UnaryCall final : public RpcCall<ExchangeCall<ServerCall>> {
  using RpcCall::RpcCall;

  void WriteReply(const Payload& response) override {
    if (response_metadata()) [[unlikely]]
      BoundMetadata();
    if (!status().ok()) return SendFailure();
    const bool gzipped = compression().reply != kUncompressed && response.size() != 0;
    if (!gzipped && !response_metadata()) [[likely]] {
      return SendFirst(nullptr, response.size(), {.message = &response, .last = true});
    }
    HttpHeaders others;
    if (gzipped) others.Append(kContentEncoding, "gzip");
    AddMetadataFields(response_metadata(), &others);
    SendFirst(&others, response.size(), {.message = &response, .last = true});
  }

  // A head that its client cannot read would end the connection, with the other calls on it.
  void BoundMetadata() {
    HttpHeaders fields;
    AddMetadataFields(response_metadata(), &fields);
    const size_t bytes = fields.ByteSize();
    if (bytes <= kMaxMetadataBytes) return;
    MakeResponseMetadata() = {};
    Fail(Status(rpc::STATUS_SERIALIZE_RESPONSE,
                fmt::format("{} bytes of response metadata exceed the limit of {}", bytes,
                            kMaxMetadataBytes)));
  }
};
static_assert(sizeof(UnaryCall) <= ServerCall::kMaxPooledBytes);

// Its messages are frames, if the client asks for that. Otherwise each is one output, and so one
// chunk of HTTP/1.1.
class DownloadCall final : public RpcCall<StreamingExchangeCall> {
 public:
  using RpcCall::RpcCall;

  // Why this request's response could not carry the stream; ok if it can.
  Status CheckCarriage(HttpVersion version) {
    const char* why = nullptr;
    if (method()->descriptor()->client_streaming()) {
      why = "/rpc/ carries no stream from the client";
    } else if (compression().request.algorithm != kUncompressed) {
      why = "streams are not compressed";
    } else if (!framed() && version == HttpVersion::V_1_0) {
      why =
          "a stream needs the chunks of HTTP/1.1 (in nginx: proxy_http_version 1.1), or "
          "Rpc-Framing: length";
    } else if (!framed() && version == HttpVersion::V_2 && encoding() == Encoding::kBinary) {
      why = "HTTP/2 has no chunks to part binary messages; send Rpc-Framing: length";
    }
    return why ? Status(rpc::STATUS_NOT_SUPPORTED, why) : Status();
  }

 private:
  // Tencent's client, which numbers its requests, looks for every outcome in the trailers. Most
  // others never see those.
  bool reads_trailers() const { return has_seqno() && !framed(); }

  void Send(const Payload* message, bool /*last*/) override { Write(OutputOf(message)); }

  void WriteEnd(const Payload* message) override {
    if (!status().ok() && owes_head() && !(reads_trailers() && has_run())) return SendFailure();
    HttpOutput output = OutputOf(message);
    HttpHeaders trailers;
    if (framed()) {
      if (!status().details().empty()) {
        const std::string details = EncodeDetails(status());
        AppendFrameHead(StreamFrameKind::kDetails, details.size(), &output.bytes);
        output.bytes.Append(details);
      }
      const std::string end = fmt::format("{} {}", status().code(),
                                          Truncate(status().message(), kMaxEndFrameReasonBytes));
      AppendFrameHead(StreamFrameKind::kEnd, end.size(), &output.bytes);
      output.bytes.Append(end);
    } else if (status().ok()) {
      trailers.Append(kRpcErrorCode, kStreamSuccess);
    } else {
      AddFailureFields(BoundDetails(status(), kMaxDetailBytesInAField), &trailers);
      output.cut_short = !reads_trailers();
    }
    if (const ResponseMetadata* metadata = response_metadata()) {
      for (const auto& [name, value] : metadata->trailers) trailers.Append(name, value);
    }
    output.trailers.others = &trailers;
    output.last = true;
    Write(std::move(output));
  }

  HttpOutput OutputOf(const Payload* message) const {
    HttpOutput output;
    if (!message) return output;
    if (framed()) {
      AppendFrameHead(StreamFrameKind::kMessage, message->size(), &output.bytes);
      message->AppendTo(&output.bytes);
      return output;
    }
    output.message = message;
    if (encoding() != Encoding::kBinary) {
      output.bytes.Append("\n");  // So that a tool which hides the chunks shows lines.
    } else if (message->size() == 0) {
      output.bytes.Append(kEmptyMessageChunk);
    }
    return output;
  }

  void Write(HttpOutput&& output) {
    if (!TakeHead()) return exchange().Send(std::move(output));
    HttpHeaders others = response_metadata() ? response_metadata()->headers : HttpHeaders();
    framed() ? others.Append(kRpcFraming, kLengthFraming) : others.Append("Trailer", kRpcErrorCode);
    others.Set("X-Accel-Buffering", "no");  // Or nginx holds the messages back.
    SendFirst(&others, std::nullopt, std::move(output));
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
  if (call->status().ok()) call->Fail(call->CheckCarriage(head.version));
  return call;
}

}  // namespace flare::internal
