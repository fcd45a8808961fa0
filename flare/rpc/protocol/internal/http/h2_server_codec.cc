#include <fmt/core.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "flare/base/internal/compact.h"
#include "flare/base/internal/thread_cache.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/grpc/codec.h"
#include "flare/rpc/protocol/internal/grpc/wire.h"
#include "flare/rpc/protocol/internal/http/h2_request_head.h"
#include "flare/rpc/protocol/internal/http/h2_server_calls.h"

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
  const SpokenMediaTypes media_types{connection.server()};
  const bool speaks_http = media_types.any() || connection.server().Speaks("http");
  uint64_t last_stream_id = 0;
  size_t partial_bytes = 0;    // Of requests and messages whose rest the peer could send.
  Http2RequestHead head = {};  // Of the newest request.
};

// Collects one request, and makes a call of it.
class Request final : public Http2Responder {
 public:
  Request(Http2Session& session, Shared& shared) : Http2Responder(session), shared_(shared) {
    shared_.head.Clear();
    Hold(1);
  }

  static void* operator new(size_t bytes);
  static void operator delete(void* memory);

  bool awaits_body() const { return state_ == State::kGrpcBody || state_ == State::kHttpBody; }

  // Nothing more will be read. Returns whether that leaves it without a call.
  bool Truncate() {
    const bool has_no_call = state_ != State::kDone && state_ != State::kStreaming;
    Finish();
    return has_no_call;
  }

 private:
  enum class State : uint8_t { kHead, kGrpcBody, kHttpBody, kStreaming, kDone };

  ServerCore& server() const { return shared_.connection.server(); }
  size_t max_bytes() const { return server().options().maximum_packet_size; }

  void OnField(std::string_view name, std::string_view value) override {
    // Trailers mean nothing to a handler.
    if (state_ == State::kHead) shared_.head.Add(name, value);
  }

  void OnFieldsEnd(bool too_large) override {
    if (state_ != State::kHead) return;
    Http2RequestHead& head = shared_.head;
    head.Complete();
    Hold(held_bytes_ + head.bytes);
    head_only_ = head.method == HttpMethod::Head;
    const auto excess = [] {
      return fmt::format("the header fields exceed {} bytes", Http2Session::kMaxFieldBytes);
    };
    if (head.is_grpc && head.method == HttpMethod::Post) {
      too_large ? FailGrpc(Status(rpc::STATUS_RESOURCE_EXHAUSTED, excess())) : BeginGrpc(head);
    } else if (too_large) {
      Decline(HttpStatus{431}, excess());
    } else if (head.is_grpc) {
      Decline(HttpStatus::MethodNotAllowed, "a method is called with POST");
    } else if (!head.method || head.method == HttpMethod::Connect) {
      Decline(HttpStatus::NotImplemented, "the request's method is not supported");
    } else {
      http_head_ = std::make_unique<Http2RequestHead>(std::move(head));
      state_ = State::kHttpBody;
    }
  }

  void OnData(NoncontiguousBuffer data) override {
    if (state_ == State::kDone) return;
    Hold(held_bytes_ + data.ByteSize());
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
      StartHttp(*http_head_);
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

  // Half a message that waits for its reader is not the peer's delay, so it does not count. There
  // is at most a window of it, which is no more than the full inbox that does.
  bool WantsData() override {
    if (state_ != State::kStreaming) return true;
    const bool wanted = !stream_->full();
    Hold(wanted ? body_.ByteSize() : 0);
    return wanted;
  }
  bool IsOpenEnded() const override { return stream_ != nullptr; }
  void OnRoom() override {
    if (stream_) stream_->OnRoom();
  }

  // gRPC.

  static Status NotOneMessage() {
    return Status(rpc::STATUS_MALFORMED_DATA, "a unary request must be exactly one message");
  }

  // "/pkg.Service/Method" names pkg.Service.Method. No other path does, as proxies guard by path.
  const Method* FindGrpcMethod(std::string& path) {
    const size_t slash = path.find('/', 1);
    if (!path.starts_with('/') || slash == std::string::npos ||
        path.find('.', slash) != std::string::npos)
      return nullptr;
    path[slash] = '.';
    const Method* method = server().methods().Find(std::string_view(path).substr(1));
    path[slash] = '/';
    return method;
  }

  void BeginGrpc(Http2RequestHead& head) {
    if (!shared_.speaks_grpc) {
      return FailGrpc(Status(rpc::STATUS_METHOD_NOT_FOUND, "this port does not serve gRPC"));
    }
    grpc_method_ = FindGrpcMethod(head.path);
    if (!grpc_method_) return FailGrpc(MethodTable::NotFound(head.path));
    if (!head.timeout_ms) {
      return FailGrpc(
          Status(rpc::STATUS_MALFORMED_DATA, "grpc-timeout must be up to 8 digits and a unit"));
    }
    if (!head.encoding) {
      return FailGrpc(
          Status(rpc::STATUS_NOT_SUPPORTED,
                 fmt::format("grpc-encoding must be one of {}", kGrpcReadableEncodings)));
    }
    timeout_ms_ = *head.timeout_ms;
    encoding_ = *head.encoding;
    accepts_gzip_ = head.accepts_gzip;
    metadata_ = head.metadata;
    if (!grpc_method_->streams()) {
      state_ = State::kGrpcBody;
      return;
    }
    auto call = std::make_unique<GrpcStreamingCall>(shared_.connection, *this, encoding_);
    Describe(*call, grpc_method_);
    call->Open(++shared_.last_stream_id);
    stream_ = call->stream();
    Dispatch(std::move(call));
    state_ = State::kStreaming;
  }

  void StartUnary() {
    auto call = std::make_unique<GrpcUnaryCall>(shared_.connection, *this);
    Describe(*call, grpc_method_);
    call->Fail(OpenGrpcRecord(encoding_, &body_, &call->compression().request));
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
      shared_.connection.NoteProgress();
      stream_->Deliver(body_.Cut(size));
    }
    if (fault.ok()) return;
    stream_->Abort(std::move(fault));
    Finish();
  }

  // HTTP.

  void StartHttp(Http2RequestHead& head) {
    if (head.path.starts_with(kRpcPathPrefix) && shared_.media_types.any()) return StartRpc(head);
    if (!shared_.speaks_http)
      return Decline(HttpStatus::UnsupportedMediaType, "Content-Type must be application/grpc");
    auto call = std::make_unique<Http2PlainCall>(shared_.connection, *this);
    HttpRequest& request = call->http_request();
    request.set_method(head.method.value_or(HttpMethod::Get));
    request.set_uri(std::move(head.path));
    request.set_version(HttpVersion::V_2);
    request.headers() = std::move(head.metadata);
    for (const auto& [name, value] : head.reserved) request.headers().Append(name, value);
    if (!head.authority.empty()) request.headers().Set("host", head.authority);
    call->SetMethod(server().http_routes().Find(request.path()));
    call->request() = std::move(body_);
    Dispatch(std::move(call));
  }

  void StartRpc(Http2RequestHead& head) {
    if (head.method != HttpMethod::Post)
      return Decline(HttpStatus::MethodNotAllowed, "a method is called with POST");
    const std::string_view content_type = head.reserved.TryGet("Content-Type").value_or("");
    const RpcMediaType* const type = shared_.media_types.Find(content_type);
    if (!type) {
      return Decline(HttpStatus::UnsupportedMediaType, shared_.media_types.WhyNot(content_type));
    }
    const auto compression =
        AddContentEncoding(kUncompressed, head.reserved.TryGet(kContentEncoding).value_or(""));
    if (!compression) {
      return Decline(HttpStatus::UnsupportedMediaType,
                     "Content-Encoding must be one of: gzip, deflate, identity");
    }
    const auto timeout_ms = ParseDecimal<uint64_t>(head.reserved.TryGet(kRpcTimeout).value_or("0"));
    timeout_ms_ = timeout_ms.value_or(0);
    metadata_ = std::move(head.metadata);
    accepts_gzip_ = AcceptsGzip(head.reserved.TryGet(kAcceptEncoding).value_or(""));

    auto call = std::make_unique<Http2RpcCall>(shared_.connection, *this, *type);
    std::string_view name = std::string_view(head.path).substr(kRpcPathPrefix.size());
    Describe(*call, TakeUntil(&name, '?'));
    if (!timeout_ms)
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
    call.SetTimeout(timeout_ms_);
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
    Hold(0);
    body_.Clear();
    http_head_.reset();
    state_ = State::kDone;
  }

  void Hold(size_t bytes) { shared_.partial_bytes += bytes - std::exchange(held_bytes_, bytes); }

  Shared& shared_;
  State state_ = State::kHead;
  size_t held_bytes_ = 0;  // Its part of Shared::partial_bytes.

  // What is kept of the head: all of a plain request's, and what a protobuf call needs.
  std::unique_ptr<Http2RequestHead> http_head_;
  bool accepts_gzip_ = false;
  CompressionAlgorithm encoding_ = kUncompressed;
  uint64_t timeout_ms_ = 0;
  HttpHeaders metadata_;
  const Method* grpc_method_ = nullptr;
  NoncontiguousBuffer body_;
  size_t record_bytes_ = 0;  // Not 0 once a unary request's message is complete.
  std::shared_ptr<Stream> stream_;
};

using RequestCache = ThreadCache<sizeof(Request), Http2Session::kMaxStreams>;
void* Request::operator new(size_t /*bytes*/) { return RequestCache::Allocate(); }
void Request::operator delete(void* memory) { RequestCache::Free(memory); }

class Http2ServerCodec final : public ServerCodec, private Http2Session {
 public:
  explicit Http2ServerCodec(ServerConnection& connection)
      : Http2Session(connection, Role::kServer), shared_{.connection = connection} {}

  Status Decode(NoncontiguousBuffer& input) override { return Receive(input); }
  size_t partial_bytes() const override { return shared_.partial_bytes; }

  void DropPartialRequest() override {
    for (const RefPtr<Http2Stream>& stream : streams()) {
      if (static_cast<Request&>(*stream).Truncate()) Refuse(*stream);
    }
  }

  // The newest goes, as uploads that share a connection could otherwise all stop half way.
  bool RefusePartialRequest() override {
    Request* newest = nullptr;
    for (const RefPtr<Http2Stream>& stream : streams()) {
      auto& request = static_cast<Request&>(*stream);
      if (request.awaits_body() && (!newest || request.id() > newest->id())) newest = &request;
    }
    if (!newest) return false;
    newest->Truncate();
    Refuse(*newest);
    Wake();
    return true;
  }

  size_t parked_bytes() const override { return unsent_bytes(); }
  void DropParkedReplies() override { DropOutput(); }

  void EndTurn() override {
    if (shared_.connection.draining()) DropPartialRequest();  // In time for this turn's write.
    Flush();
    if (finished()) shared_.connection.Drain();
    if (shared_.connection.draining()) CancelStreamingCalls();
  }

  bool SendGoAway() override {
    AnnounceGoAway();
    return true;
  }

  bool Finish(bool hurry) override {
    Flush();
    if (!hurry && unsent_bytes() != 0) return false;
    // A peer that is still uploading must be waited for, or a reset may destroy the refusals.
    if (partial_bytes() != 0) shared_.connection.Drain();
    DropPartialRequest();
    Flush();
    GoAway();
    shared_.connection.Flush();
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
