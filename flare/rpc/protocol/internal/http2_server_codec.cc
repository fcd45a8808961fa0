#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/http_compression.h"
#include "flare/rpc/internal/metadata.h"
#include "flare/rpc/internal/server_connection.h"
#include "flare/rpc/internal/server_core.h"
#include "flare/rpc/protocol/internal/grpc_codec.h"
#include "flare/rpc/protocol/internal/grpc_wire.h"
#include "flare/rpc/protocol/internal/http2_server_calls.h"

namespace flare::internal {
namespace {

// A stream that is reset no longer counts as open, while its handler may go on. So that resets
// cannot start handlers without end, a connection with this many is refused new streams.
constexpr size_t kMaxRunningCalls = size_t{2} * Http2Session::kMaxStreams;

constexpr CompressionMask kGzipMask = MaskOf(rpc::COMPRESSION_ALGORITHM_GZIP);

// What the requests of one connection share.
struct Shared {
  ServerConnection& connection;
  const bool speaks_grpc = connection.server().Speaks("grpc");
  const bool speaks_http = connection.server().Speaks("http");
  uint64_t last_stream_id = 0;
  size_t partial_bytes = 0;    // Of requests that have yet to be dispatched.
  size_t streaming_bytes = 0;  // Of streams' incomplete messages, which may be waiting for us.
};

// Collects one request, and makes a call of it.
class Request final : public Http2Responder {
 public:
  Request(Http2Session& session, Shared& shared) : Http2Responder(session), shared_(shared) {
    Hold(1);
  }

 private:
  enum class State : uint8_t { kHead, kGrpcBody, kHttpBody, kStreaming, kDone };

  ServerCore& server() const { return shared_.connection.server(); }
  size_t max_bytes() const { return server().options().maximum_packet_size; }

  void OnField(std::string_view name, std::string_view value) override {
    if (state_ != State::kHead) return;  // Trailers mean nothing to a handler.
    Hold(name.size() + value.size());
    if (name == ":path") {
      path_ = value;
    } else if (name == ":method") {
      method_ = HttpMethodFromString(value);
      head_only_ = method_ == HttpMethod::Head;
    } else if (name == ":authority") {
      authority_ = value;
    } else if (name == "content-type" && shared_.speaks_grpc && IsGrpcMediaType(value)) {
      is_grpc_ = true;
    } else if (name == kGrpcTimeout) {
      timeout_ms_ = ParseGrpcTimeoutMs(value);
    } else if (name == kGrpcEncoding) {
      encoding_ = ParseGrpcEncoding(value);
    } else if (name == kGrpcAcceptEncoding) {
      accepts_gzip_ |= ListHas(value, "gzip");
    } else if (name == "cookie") {  // It may come in pieces (RFC 9113, section 8.2.3).
      cookie_.append(cookie_.empty() ? "" : "; ").append(value);
    } else if (!name.starts_with(':') && name != "te") {
      (IsReservedMetadataName(name) ? reserved_ : metadata_).Append(name, value);
    }
  }

  void OnFieldsEnd(bool too_large) override {
    if (state_ != State::kHead) return;
    if (!cookie_.empty()) metadata_.Append("cookie", cookie_);
    const auto excess = [] {
      return fmt::format("the header fields exceed {} bytes", Http2Session::kMaxFieldBytes);
    };
    if (is_grpc_ && method_ == HttpMethod::Post) {
      too_large ? FailGrpc(Status(rpc::STATUS_RESOURCE_EXHAUSTED, excess())) : BeginGrpc();
    } else if (too_large) {
      Decline(HttpStatus{431}, excess());
    } else if (is_grpc_) {
      Decline(HttpStatus::MethodNotAllowed, "a method is called with POST");
    } else if (!method_ || method_ == HttpMethod::Connect) {
      Decline(HttpStatus::NotImplemented, "the request's method is not supported");
    } else {
      state_ = State::kHttpBody;
    }
  }

  void OnData(NoncontiguousBuffer data) override {
    if (state_ == State::kDone) return;
    Hold(data.ByteSize());
    AppendCompactly(std::move(data), &body_);
    if (state_ == State::kStreaming) return DeliverRecords();
    if (state_ == State::kHttpBody) {
      if (body_.ByteSize() <= max_bytes()) return;
      return Decline(HttpStatus{413},
                     fmt::format("the body exceeds {} bytes (maximum_packet_size)", max_bytes()));
    }
    if (Status fault = MeasureGrpcRecord(body_, max_bytes(), &record_bytes_); !fault.ok())
      return FailGrpc(std::move(fault));
    if (record_bytes_ != 0 && record_bytes_ != body_.ByteSize()) FailGrpc(NotOneMessage());
  }

  void OnEnd() override {
    if (state_ == State::kGrpcBody) {
      record_bytes_ != 0 ? StartUnary() : FailGrpc(NotOneMessage());
    } else if (state_ == State::kHttpBody) {
      StartHttp();
    } else if (state_ == State::kStreaming) {
      body_.Empty()
          ? stream_->EndInput()
          : stream_->Abort(Status(rpc::STATUS_MALFORMED_DATA, "the stream ends inside a message"));
      Finish();
    }
  }

  void OnClosed(Http2Error /*error*/) override {
    Finish();
    CancelCall();
  }

  bool WantsData() override { return state_ != State::kStreaming || !stream_->full(); }
  bool IsOpenEnded() const override { return stream_ != nullptr; }
  void OnRoom() override {
    if (stream_) stream_->OnRoom();
  }

  // gRPC.

  static Status NotOneMessage() {
    return Status(rpc::STATUS_MALFORMED_DATA, "a unary request must be exactly one message");
  }

  // "/pkg.Service/Method" names pkg.Service.Method. No other path does, as proxies guard by path.
  const Method* FindGrpcMethod() {
    const size_t slash = path_.find('/', 1);
    if (!path_.starts_with('/') || slash == std::string::npos ||
        path_.find('.', slash) != std::string::npos)
      return nullptr;
    path_[slash] = '.';
    const Method* method = server().methods().Find(std::string_view(path_).substr(1));
    path_[slash] = '/';
    return method;
  }

  void BeginGrpc() {
    grpc_method_ = FindGrpcMethod();
    if (!grpc_method_) return FailGrpc(MethodTable::NotFound(path_));
    if (!timeout_ms_) {
      return FailGrpc(
          Status(rpc::STATUS_MALFORMED_DATA, "grpc-timeout must be up to 8 digits and a unit"));
    }
    if (!encoding_) {
      return FailGrpc(
          Status(rpc::STATUS_NOT_SUPPORTED,
                 fmt::format("grpc-encoding must be one of {}", kGrpcReadableEncodings)));
    }
    if (!grpc_method_->streams()) {
      state_ = State::kGrpcBody;
      return;
    }
    auto call = std::make_unique<GrpcStreamingCall>(shared_.connection, *this, *encoding_);
    Describe(*call, grpc_method_);
    call->Open(++shared_.last_stream_id);
    stream_ = call->stream();
    Dispatch(std::move(call));
    state_ = State::kStreaming;
  }

  void StartUnary() {
    auto call = std::make_unique<GrpcUnaryCall>(shared_.connection, *this);
    Describe(*call, grpc_method_);
    call->Fail(
        OpenGrpcRecord(encoding_.value_or(kUncompressed), &body_, &call->compression().request));
    call->request() = std::move(body_);
    Dispatch(std::move(call));
  }

  void FailGrpc(Status why) {
    auto call = std::make_unique<GrpcUnaryCall>(shared_.connection, *this);
    if (grpc_method_) call->SetMethod(grpc_method_);
    call->Fail(std::move(why));
    Dispatch(std::move(call));
  }

  void DeliverRecords() {
    size_t size = 0;
    Status fault;
    while ((fault = MeasureGrpcRecord(body_, max_bytes(), &size)).ok() && size != 0) {
      Release(size);
      stream_->Deliver(body_.Cut(size));
    }
    if (fault.ok()) return;
    stream_->Abort(std::move(fault));
    Finish();
  }

  // HTTP.

  void StartHttp() {
    const auto spoken = [&](const RpcMediaType& type) { return server().Speaks(type.protocol); };
    if (path_.starts_with(kRpcPathPrefix) && std::ranges::any_of(kRpcMediaTypes, spoken))
      return StartRpc();
    if (!shared_.speaks_http)
      return Decline(HttpStatus::UnsupportedMediaType, "Content-Type must be application/grpc");
    auto call = std::make_unique<Http2PlainCall>(shared_.connection, *this);
    HttpRequest& request = call->http_request();
    request.set_method(method_.value_or(HttpMethod::Get));
    request.set_uri(std::move(path_));
    request.set_version(HttpVersion::V_2);
    request.headers() = std::move(metadata_);
    for (const auto& [name, value] : reserved_) request.headers().Append(name, value);
    if (!authority_.empty()) request.headers().Set("host", authority_);
    call->SetMethod(server().http_routes().Find(request.path()));
    call->request() = std::move(body_);
    Dispatch(std::move(call));
  }

  void StartRpc() {
    if (method_ != HttpMethod::Post)
      return Decline(HttpStatus::MethodNotAllowed, "a method is called with POST");
    std::string_view content_type = reserved_.TryGet("Content-Type").value_or("");
    content_type = TrimBlanks(TakeUntil(&content_type, ';'));
    const auto* const type = std::ranges::find_if(kRpcMediaTypes, [&](const RpcMediaType& known) {
      return EqualsIgnoringCase(known.name, content_type) && server().Speaks(known.protocol);
    });
    if (type == kRpcMediaTypes.end()) {
      return Decline(
          HttpStatus::UnsupportedMediaType,
          fmt::format("no protocol of this server has the Content-Type \"{}\"", content_type));
    }
    const auto compression =
        AddContentEncoding(kUncompressed, reserved_.TryGet(kContentEncoding).value_or(""));
    if (!compression) {
      return Decline(HttpStatus::UnsupportedMediaType,
                     "Content-Encoding must be one of: gzip, deflate, identity");
    }
    timeout_ms_ = ParseDecimal<uint64_t>(reserved_.TryGet(kRpcTimeout).value_or("0"));
    accepts_gzip_ = AcceptsGzip(reserved_.TryGet(kAcceptEncoding).value_or(""));

    auto call = std::make_unique<Http2RpcCall>(shared_.connection, *this, *type);
    std::string_view name = std::string_view(path_).substr(kRpcPathPrefix.size());
    Describe(*call, TakeUntil(&name, '?'));
    if (!timeout_ms_)
      call->Fail(Status(rpc::STATUS_PARSE_REQUEST, "Rpc-Timeout is not a number of milliseconds"));
    call->set_encoding(type->encoding);
    call->compression().request.algorithm = *compression;
    call->request() = std::move(body_);
    Dispatch(std::move(call));
  }

  void Decline(HttpStatus status, std::string_view cause) {
    HttpResponse response;
    SetHttpError(status, cause, &response);
    if (status == HttpStatus::MethodNotAllowed) response.headers().Append("Allow", "POST");
    SendResponse(response);
    shared_.connection.NoteProgress();
    Finish();
  }

  // Both.

  // `method` is a Method, or its name.
  void Describe(ServerCall& call, auto method) {
    call.SetMethod(method);
    call.SetTimeout(timeout_ms_.value_or(0));
    call.metadata() = std::move(metadata_);
    if (accepts_gzip_) call.compression().acceptable = kGzipMask;
  }

  void Dispatch(std::unique_ptr<ServerCall> call) {
    Finish();
    Bind(call.get());
    shared_.connection.Dispatch(std::move(call));
  }

  // Drops what has arrived, and all that follows.
  void Finish() {
    Release(held_bytes_);
    body_.Clear();
    state_ = State::kDone;
  }

  size_t& account() {
    return state_ == State::kStreaming ? shared_.streaming_bytes : shared_.partial_bytes;
  }
  void Hold(size_t bytes) {
    held_bytes_ += bytes;
    account() += bytes;
  }
  void Release(size_t bytes) {
    held_bytes_ -= bytes;
    account() -= bytes;
  }

  Shared& shared_;
  State state_ = State::kHead;
  size_t held_bytes_ = 0;

  // From the head. An optional is empty if its field is malformed.
  bool is_grpc_ = false;
  bool accepts_gzip_ = false;
  std::optional<HttpMethod> method_;
  std::optional<CompressionAlgorithm> encoding_ = kUncompressed;
  std::optional<uint64_t> timeout_ms_ = 0;
  std::string path_;
  std::string authority_;
  std::string cookie_;
  HttpHeaders metadata_;
  HttpHeaders reserved_;  // The fields that are not metadata.

  const Method* grpc_method_ = nullptr;
  NoncontiguousBuffer body_;
  size_t record_bytes_ = 0;  // Not 0 once a unary request's message is complete.
  std::shared_ptr<Stream> stream_;
};

class Http2ServerCodec final : public ServerCodec, private Http2Session {
 public:
  explicit Http2ServerCodec(ServerConnection& connection)
      : Http2Session(connection, Role::kServer), shared_{.connection = connection} {}

  Status Decode(NoncontiguousBuffer& input) override { return Receive(input); }
  size_t partial_bytes() const override { return shared_.partial_bytes; }

  size_t EndTurn() override {
    Flush();
    if (finished()) shared_.connection.Drain();
    if (shared_.connection.draining()) CancelStreamingCalls();
    return unsent_bytes() + shared_.streaming_bytes;
  }

  bool SendGoAway() override {
    AnnounceGoAway();
    return true;
  }

  bool Finish(bool hurry) override {
    Flush();
    if (!hurry && unsent_bytes() != 0) return false;
    GoAway();
    return true;
  }

 private:
  // Nothing more will be read, so a writer would wait for window for ever.
  void CancelStreamingCalls() {
    shared_.connection.calls().ForEach([](ServerCall& call) {
      if (call.AsStreaming() && !call.replied()) call.Cancel(ServerCall::Cancellation::kCallerGone);
    });
  }

  RefPtr<Http2Stream> NewStream() override {
    if (shared_.connection.calls().size() >= kMaxRunningCalls) return nullptr;
    return RefPtr<Http2Stream>::Adopt(new Request(*this, shared_));
  }

  Shared shared_;
};

}  // namespace

Protocol::Match DetectHttp2(std::string_view prefix) { return MatchMagic(prefix, kHttp2Preface); }

std::unique_ptr<ServerCodec> NewHttp2ServerCodec(ServerConnection& connection) {
  return std::make_unique<Http2ServerCodec>(connection);
}

}  // namespace flare::internal
