#include <fmt/format.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "flare/http/internal/h1/parser.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/http/codec.h"
#include "flare/rpc/protocol/internal/http/h1_server_calls.h"
#include "flare/rpc/protocol/internal/http/streams.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// Requests of one connection that run, or whose replies wait for their turn. Load generators
// pipeline 16 or so; each one more may hold a reply in memory.
constexpr uint64_t kMaxPipelinedRequests = 64;
constexpr uint64_t kNoLimit = std::numeric_limits<uint64_t>::max();

bool IsLetter(char c) { return ToLower(c) >= 'a' && ToLower(c) <= 'z'; }

bool IsSafe(HttpMethod method) {
  return method == HttpMethod::Get || method == HttpMethod::Head || method == HttpMethod::Options ||
         method == HttpMethod::Trace;
}

// A request's target, in origin form or absolute form (RFC 9112, section 3.2).
struct Target {
  explicit Target(std::string_view text) {
    if (text.starts_with('/')) {
      uri = text;
      valid = true;
      return;
    }
    const std::string_view scheme = TakeUntil(&text, ':');
    if (!text.starts_with("//")) return;
    text.remove_prefix(2);
    authority = text.substr(0, text.find_first_of("/?"));
    uri = text.substr(authority.size());
    valid = (EqualsIgnoringCase(scheme, "http") || EqualsIgnoringCase(scheme, "https")) &&
            !authority.empty() && authority.find('@') == std::string_view::npos;
  }

  std::string_view authority;
  std::string_view uri;  // An absolute target's may lack the '/'.
  bool valid = false;
};

class HttpServerCodec final : public ServerCodec, private HttpParser {
 public:
  explicit HttpServerCodec(ServerConnection& connection)
      : HttpParser(HttpMessageKind::kRequest, connection.server().options().maximum_packet_size),
        connection_(connection),
        replies_(connection),
        media_types_(connection.server()) {}

  Status Decode(NoncontiguousBuffer& input) override {
    awaited_room_ = kNoLimit;
    Result result = Result::kNeedMore;
    while ((result = Parse(input)) == Result::kMessage) {
      const Target target(head().target);
      if (const char* fault = FindFault(target)) return Refuse(HttpStatus::BadRequest, fault);
      if (!TryStart(target)) return {};
      const bool keep_alive = head().keep_alive;
      Reset();
      if (!keep_alive) {
        input.Clear();
        connection_.Drain();
      }
    }
    if (result == Result::kError) return Refuse(error_status(), error());
    // Behind a full pipeline, the client has to send its body unasked.
    if (awaits_body() && std::exchange(fields_.expects_continue, false) &&
        head().version == HttpVersion::V_1_1 && replies_.unsent() < kMaxPipelinedRequests) {
      replies_.Send(replies_.NewTicket(), "HTTP/1.1 100 Continue\r\n\r\n", {}, /*last=*/false);
    }
    return {};
  }

  bool WantsInput() override {
    return replies_.unsent() < awaited_room_ && parked_bytes() < ServerConnection::kMaxUnsentBytes;
  }
  size_t partial_bytes() const override { return held_bytes(); }
  void DropPartialRequest() override { Reset(); }
  size_t parked_bytes() const override { return replies_.waiting_bytes(); }
  void DropParkedReplies() override { replies_.DropWaiting(); }
  bool ClientsHalfClose() const override { return true; }

 private:
  // What the codec itself reads from the headers.
  struct Fields {
    std::string_view content_type;
    std::optional<uint64_t> seqno;
    uint64_t timeout_ms = 0;
    std::optional<CompressionAlgorithm> compression = kUncompressed;  // Nothing if it is unknown.
    int hosts = 0;
    bool has_metadata = false;
    bool bad_seqno = false;
    bool bad_timeout = false;
    bool accepts_gzip = false;
    bool expects_continue = false;
    bool expects_other = false;
  };

  void OnHeader(std::string_view name, std::string_view value) override {
    if (EqualsIgnoringCase(name, "Host")) {
      ++fields_.hosts;
    } else if (EqualsIgnoringCase(name, "Content-Type")) {
      fields_.content_type = value;
    } else if (EqualsIgnoringCase(name, kRpcSeqNo)) {
      fields_.seqno = ParseDecimal<uint64_t>(value);
      fields_.bad_seqno |= !fields_.seqno;
    } else if (EqualsIgnoringCase(name, kRpcTimeout)) {
      const auto timeout = ParseDecimal<uint64_t>(value);
      fields_.timeout_ms = timeout.value_or(0);
      fields_.bad_timeout |= !timeout;
    } else if (EqualsIgnoringCase(name, kContentEncoding)) {
      fields_.compression = AddContentEncoding(fields_.compression, value);
    } else if (EqualsIgnoringCase(name, kAcceptEncoding)) {
      fields_.accepts_gzip |= AcceptsGzip(value);
    } else if (EqualsIgnoringCase(name, "Expect")) {
      const bool known = EqualsIgnoringCase(value, "100-continue");
      fields_.expects_continue |= known;
      fields_.expects_other |= !known && !value.empty();
    } else {
      fields_.has_metadata = fields_.has_metadata || !IsReservedMetadataName(name);
    }
  }

  void ForgetHeaders() override { fields_ = {}; }

  bool IsRpc(const Target& target) const {
    return target.uri.starts_with(kRpcPathPrefix) && media_types_.any();
  }

  // What makes the request so wrong that the connection ends with it, if anything.
  const char* FindFault(const Target& target) const {
    if (fields_.hosts > 1) return "there is more than one Host field";
    if (IsRpc(target)) {  // Tencent's clients send no Host.
      if (fields_.bad_seqno) return "Rpc-SeqNo is not a decimal number";
    } else if (fields_.hosts == 0 && head().version == HttpVersion::V_1_1) {
      return "HTTP/1.1 requires a Host field";
    }
    const bool has_other_form =
        head().method == "CONNECT" || (head().method == "OPTIONS" && head().target == "*");
    return target.valid || has_other_form ? nullptr : "the target is no path and no http:// URI";
  }

  Status Refuse(HttpStatus http_status, std::string cause) {
    Status failure(rpc::STATUS_MALFORMED_DATA, std::move(cause));
    HttpReplySlot slot = NewSlot(IsRpc(Target(head().target)));
    slot.persistence = HttpPersistence::kClose;
    slot.SendFailure(http_status, failure);
    return failure;
  }

  // Starts or answers the request that has been parsed, unless it must wait for earlier ones.
  bool TryStart(const Target& target) {
    const bool is_rpc = IsRpc(target);
    const std::optional<HttpMethod> method = HttpMethodFromString(head().method);
    // A plain request that may change something runs alone (RFC 9112, section 9.3.2). Protobuf
    // calls are as independent here as on any other protocol.
    // A stream runs alone too, as nothing may come between its chunks.
    const Method* called =
        is_rpc ? connection_.server().methods().Find(MethodName(target)) : nullptr;
    const bool streams = called && called->streams();
    const bool alone = streams || (!is_rpc && method && !IsSafe(*method));
    if (!(is_rpc && fields_.seqno) || streams || last_ran_alone_) {
      const uint64_t room = alone || last_ran_alone_ ? 1 : kMaxPipelinedRequests;
      if (replies_.unsent() >= room) {
        awaited_room_ = room;
        connection_.DeferInput();
        return false;
      }
      last_ran_alone_ = alone;
    }
    const HttpReplySlot slot = NewSlot(is_rpc);
    if (!method || method == HttpMethod::Connect) {
      Decline(slot, HttpStatus::NotImplemented,
              fmt::format("the method {} is not supported", head().method));
    } else if (fields_.expects_other) {
      Decline(slot, HttpStatus::ExpectationFailed, "the only supported Expect is 100-continue");
    } else if (!target.valid) {
      slot.SendResponse(HttpResponse());  // "OPTIONS *" asks only whether the server is there.
    } else if (is_rpc) {
      StartRpc(slot, *method, target, called);
    } else {
      StartPlain(slot, *method, target);
    }
    return true;
  }

  HttpReplySlot NewSlot(bool is_rpc) {
    HttpReplySlot slot;
    slot.queue = &replies_;
    slot.media_type = is_rpc ? media_types_.Find(fields_.content_type) : nullptr;
    slot.is_rpc = is_rpc;
    slot.multiplexed = is_rpc && fields_.seqno;
    slot.number = is_rpc && fields_.seqno ? *fields_.seqno : replies_.NewTicket();
    slot.head_only = head().method == "HEAD";
    if (!head().keep_alive) {
      slot.persistence = HttpPersistence::kClose;
    } else if (head().version == HttpVersion::V_1_0) {
      slot.persistence = HttpPersistence::kKeepAlive;
    }
    return slot;
  }

  static void Decline(const HttpReplySlot& slot, HttpStatus http_status, std::string cause) {
    slot.SendFailure(http_status, Status(rpc::STATUS_NOT_SUPPORTED, std::move(cause)));
  }

  static std::string_view MethodName(const Target& target) {
    std::string_view rest = target.uri.substr(kRpcPathPrefix.size());
    return TakeUntil(&rest, '?');
  }

  void StartRpc(const HttpReplySlot& slot, HttpMethod method, const Target& target,
                const Method* called) {
    if (method != HttpMethod::Post) {
      return Decline(slot, HttpStatus::MethodNotAllowed, "a method is called with POST");
    }
    if (!slot.media_type) {
      return Decline(slot, HttpStatus::UnsupportedMediaType,
                     media_types_.WhyNot(fields_.content_type));
    }
    if (!fields_.compression) {
      return Decline(slot, HttpStatus::UnsupportedMediaType,
                     "Content-Encoding must be one of: gzip, deflate, identity");
    }
    if (called && called->streams()) return StartStream(slot, called);
    auto call = std::make_unique<Http1RpcCall>(connection_, slot);
    called ? call->SetMethod(called) : call->Fail(MethodTable::NotFound(MethodName(target)));
    Describe(*call, slot);
    call->compression().request.algorithm = *fields_.compression;
    if (fields_.accepts_gzip)
      call->compression().acceptable = MaskOf(rpc::COMPRESSION_ALGORITHM_GZIP);
    has_multiplexed_ |= slot.multiplexed;
    call->request() = std::move(body());
    connection_.Dispatch(std::move(call));
  }

  void StartStream(const HttpReplySlot& slot, const Method* called) {
    const HttpReplyQueue::Ticket ticket = slot.multiplexed ? replies_.NewTicket() : slot.number;
    auto call = std::make_unique<Http1StreamingCall>(connection_, slot, ticket);
    call->SetMethod(called);
    Describe(*call, slot);
    if (called->descriptor()->client_streaming()) {
      call->Fail(Status(rpc::STATUS_NOT_SUPPORTED, "HTTP/1 carries no stream from the client"));
    } else if (head().version != HttpVersion::V_1_1) {
      call->Fail(Status(rpc::STATUS_NOT_SUPPORTED, "a stream needs the chunks of HTTP/1.1"));
    } else if (fields_.compression != kUncompressed) {
      call->Fail(Status(rpc::STATUS_NOT_SUPPORTED, "streams are not compressed"));
    } else if (has_multiplexed_) {
      call->Fail(Status(rpc::STATUS_MALFORMED_DATA,
                        "the method streams, and this connection carries multiplexed unary calls"));
    }
    call->Open(ticket);
    call->stream()->Deliver(std::move(body()));
    call->stream()->EndInput();
    connection_.Dispatch(std::move(call));
  }

  // Gives a protobuf call what the head says about it.
  void Describe(ServerCall& call, const HttpReplySlot& slot) {
    call.SetTimeout(fields_.timeout_ms);
    if (fields_.bad_timeout) {
      call.Fail(Status(rpc::STATUS_PARSE_REQUEST, "Rpc-Timeout is not a number of milliseconds"));
    }
    call.set_encoding(slot.media_type->encoding);
    if (!fields_.has_metadata) return;
    for (const HttpHeaders headers = CopyHeaders(); const auto& [name, value] : headers) {
      if (!IsReservedMetadataName(name)) call.metadata().Append(name, value);
    }
  }

  void StartPlain(const HttpReplySlot& slot, HttpMethod method, const Target& target) {
    auto call = std::make_unique<Http1PlainCall>(connection_, slot);
    HttpRequest& request = call->http_request();
    request.set_method(method);
    request.set_uri(std::string(target.uri.starts_with('/') ? "" : "/").append(target.uri));
    request.set_version(head().version);
    request.headers() = CopyHeaders();
    if (!target.authority.empty()) request.headers().Set("Host", target.authority);
    call->SetMethod(connection_.server().http_routes().Find(request.path()));
    call->request() = std::move(body());
    connection_.Dispatch(std::move(call));
  }

  ServerConnection& connection_;
  HttpReplyQueue replies_;
  const SpokenMediaTypes media_types_;
  Fields fields_;
  // While a parsed request waits: it can start when fewer replies than this are unsent.
  uint64_t awaited_room_ = kNoLimit;
  bool last_ran_alone_ = false;
  bool has_multiplexed_ = false;  // Replies to those may be written at any time.
};

}  // namespace

// A word, a space, and something that can begin a target.
Protocol::Match DetectHttp(std::string_view prefix) {
  const size_t start = std::min(prefix.find_first_not_of("\r\n"), prefix.size());
  size_t end = start;
  while (end != prefix.size() && (IsLetter(prefix[end]) || prefix[end] == '-')) ++end;
  if (end != prefix.size() && (end == start || prefix[end] != ' ')) return Protocol::Match::kNo;
  if (end + 1 >= prefix.size()) {
    return prefix.size() < Protocol::kDetectionBytes ? Protocol::Match::kNeedMore
                                                     : Protocol::Match::kNo;
  }
  return prefix[end + 1] > ' ' ? Protocol::Match::kYes : Protocol::Match::kNo;
}

std::unique_ptr<ServerCodec> NewHttpServerCodec(ServerConnection& connection) {
  return std::make_unique<HttpServerCodec>(connection);
}

}  // namespace flare::internal
