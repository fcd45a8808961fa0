#include <fmt/format.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "flare/http/internal/h1/parser.h"
#include "flare/http/internal/h1/writer.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/client/plain_http.h"
#include "flare/rpc/protocol/internal/http/codec.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// How much of somebody's error page goes into a status.
constexpr size_t kMaxQuotedBytes = 200;

Status CheckCompression(CompressionAlgorithm algorithm) {
  if (algorithm == kUncompressed || algorithm == rpc::COMPRESSION_ALGORITHM_GZIP) return {};
  return Status(rpc::STATUS_NOT_SUPPORTED,
                fmt::format("HTTP has gzip, and not {}", NameOf(algorithm)));
}

// What the two clients share: the reading of responses.
class HttpClientCodec : public ClientCodec, protected HttpParser {
 public:
  explicit HttpClientCodec(ClientConnection& connection)
      : HttpParser(HttpMessageKind::kResponse, ClientConnection::kMaxReplyBytes),
        connection_(connection) {}

  Status Decode(NoncontiguousBuffer& input) override {
    Result result = Result::kNeedMore;
    while ((result = Parse(input)) == Result::kMessage) {
      if (head().status / 100 != 1 || head().status == 101) {  // The others are interim.
        if (Status status = Deliver(/*more_follows=*/!input.Empty()); !status.ok()) return status;
      }
      Reset();
    }
    if (result == Result::kNeedMore) return {};
    return Status(rpc::STATUS_MALFORMED_DATA, "its HTTP response is refused: " + error());
  }

  void OnEndOfInput() override {
    if (Finish() != Result::kMessage) return;
    if (Status status = Deliver(false); !status.ok()) connection_.Close(std::move(status));
  }

 protected:
  // Ends the call that the parsed response is for. A failure closes the connection.
  virtual Status Deliver(bool more_follows) = 0;

  ClientConnection& connection() const { return connection_; }

  std::string DescribeResponse() {
    std::string text = fmt::format("HTTP {} {}", head().status,
                                   ToStringView(static_cast<HttpStatus>(head().status)));
    return body().Empty() ? text : text + ": " + FlattenSlow(body(), kMaxQuotedBytes);
  }

 private:
  ClientConnection& connection_;
};

// Sends the one request of a stream from the server.
template <class Codec>
class HttpStreamCodec final : public SoleStreamCodec {
 public:
  HttpStreamCodec(ClientConnection& connection, Codec& codec, const Attempt& attempt)
      : SoleStreamCodec(connection), codec_(codec), attempt_(attempt) {}

  void Send(const Payload* message, bool /*last*/) override {
    codec_.SendStreamRequest(attempt_, message);
  }

 private:
  Codec& codec_;
  const Attempt& attempt_;
};

class HttpRpcClientCodec final : public HttpClientCodec {
 public:
  explicit HttpRpcClientCodec(ClientConnection& connection)
      : HttpClientCodec(connection),
        media_type_(
            std::ranges::find(kRpcMediaTypes, connection.protocol().name, &RpcMediaType::protocol)
                ->name) {}

  Status Send(const Attempt& attempt) override {
    const auto& request = attempt.request_as<MethodRequest>();
    if (!request.attachment->Empty()) {
      return Status(rpc::STATUS_NOT_SUPPORTED, "HTTP carries no attachment; flare:// does");
    }
    if (Status status = CheckCompression(request.compression); !status.ok()) return status;
    Write(attempt, attempt.TimeoutMs(), request.body, request.compression != kUncompressed);
    return {};
  }

  Expected<std::unique_ptr<StreamCodec>, Status> OpenStream(const Attempt& attempt) override {
    if (attempt.request_as<MethodRequest>().method.client_streaming()) {
      return Status(rpc::STATUS_NOT_SUPPORTED, "HTTP/1 carries no stream from the client");
    }
    return std::make_unique<HttpStreamCodec<HttpRpcClientCodec>>(connection(), *this, attempt);
  }

  void SendStreamRequest(const Attempt& attempt, const Payload* message) {
    Write(attempt, MillisecondsLeft(attempt.request.deadline, ReadSteadyClock()), *message,
          /*gzipped=*/false);
  }

 private:
  struct Fields {
    std::optional<uint64_t> seqno;
    int error_code = 0;
    std::string_view error_reason;
    std::optional<CompressionAlgorithm> compression = kUncompressed;
    bool never_started = false;
  };

  void Write(const Attempt& attempt, uint32_t timeout_ms, const Payload& body, bool gzipped) {
    const auto& request = attempt.request_as<MethodRequest>();
    HttpHeadWriter writer;
    writer.RequestLine(HttpMethod::Post, kRpcPathPrefix, request.name);
    writer.Field("Host", attempt.host);
    writer.Field(kRpcSeqNo, attempt.id);
    if (timeout_ms != 0) writer.Field(kRpcTimeout, timeout_ms);
    for (const auto& [name, value] : *request.metadata) writer.Field(name, value);
    writer.Field("Content-Type", media_type_);
    if (gzipped && body.size() != 0) writer.Field(kContentEncoding, "gzip");
    if (!request.method.server_streaming()) writer.Field(kAcceptEncoding, "gzip");
    writer.Field("Content-Length", body.size());
    SendFrame(connection(), writer.End(), body);
  }

  bool never_started() const { return fields_.never_started && fields_.error_code != 0; }

  void OnHeader(std::string_view name, std::string_view value) override {
    if (EqualsIgnoringCase(name, kRpcSeqNo)) {
      fields_.seqno = ParseDecimal<uint64_t>(value);
    } else if (EqualsIgnoringCase(name, kRpcErrorCode)) {
      fields_.error_code = ParseDecimal<int>(value).value_or(rpc::STATUS_FAILED);
    } else if (EqualsIgnoringCase(name, kRpcErrorReason)) {
      fields_.error_reason = value;
    } else if (EqualsIgnoringCase(name, kContentEncoding)) {
      fields_.compression = AddContentEncoding(fields_.compression, value);
    } else if (EqualsIgnoringCase(name, kRpcNeverStarted)) {
      fields_.never_started = value == "1";
    }
  }

  void ForgetHeaders() override { fields_ = {}; }

  void OnChunk() override {
    if (!fields_.seqno || head().status != 200) return;
    const std::shared_ptr<Stream> stream = connection().streams().Find(*fields_.seqno);
    if (!stream) return;
    if (body().ByteSize() == kEmptyMessageChunk.size() &&
        FlattenSlow(body()) == kEmptyMessageChunk) {
      body().Clear();
    }
    connection().streams().Deliver(stream, std::move(body()));
  }

  void EndStream(uint64_t id) {
    const std::shared_ptr<Stream> stream = connection().streams().Find(id);
    if (!stream) return;
    if (fields_.error_code != 0 || head().status != 200) {
      return stream->End(Outcome(), never_started());
    }
    const std::optional<std::string_view> word = trailers().TryGet(kRpcErrorCode);
    if (!word) {
      return stream->End(Status(rpc::STATUS_MALFORMED_DATA, "the reply is not a stream"));
    }
    if (*word == kStreamSuccess) return stream->End({});
    const int code = ParseDecimal<int>(*word).value_or(0);
    stream->End(Status(code != 0 ? code : rpc::STATUS_FAILED,
                       std::string(trailers().TryGet(kRpcErrorReason).value_or(*word))));
  }

  Status Deliver(bool /*more_follows*/) override {
    if (!fields_.seqno) {
      return Status(rpc::STATUS_MALFORMED_DATA, "a reply has no Rpc-SeqNo: " + DescribeResponse());
    }
    if (!head().keep_alive) connection().Retire();
    Attempt* attempt = connection().Claim(*fields_.seqno);
    if (!attempt) {
      EndStream(*fields_.seqno);
      return {};
    }
    attempt->packing.algorithm = fields_.compression.value_or(kUncompressed);
    attempt->status = Outcome();
    attempt->never_ran = never_started();
    attempt->response = std::move(body());
    attempt->done.Wake();
    return {};
  }

  Status Outcome() {
    if (!fields_.compression && head().status == 200) {
      return Status(rpc::STATUS_NOT_SUPPORTED,
                    "the reply's Content-Encoding is not gzip or deflate");
    }
    // A proxy may compress an error page, which is then nothing to quote.
    if (fields_.compression != kUncompressed && head().status != 200) body().Clear();
    if (fields_.error_code != 0) {
      // Where there is a body, it has the reason uncut and with its line breaks.
      std::string reason = body().Empty() ? std::string(fields_.error_reason) : FlattenSlow(body());
      if (reason.ends_with('\n')) reason.pop_back();
      return Status(fields_.error_code, std::move(reason));
    }
    if (head().status != 200) return Status(rpc::STATUS_FAILED, DescribeResponse());
    if (!trailers().empty() && trailers().contains(kRpcErrorCode)) {
      return Status(rpc::STATUS_MALFORMED_DATA, "the method streams, and the call was unary");
    }
    return {};
  }

  const std::string_view media_type_;
  Fields fields_;
};

class PlainHttpClientCodec final : public HttpClientCodec {
 public:
  using HttpClientCodec::HttpClientCodec;

  Status Send(const Attempt& attempt) override {
    Status status = Check(attempt.request_as<PlainHttpRequest>());
    if (status.ok()) Write(attempt);
    return status;
  }

  Expected<std::unique_ptr<StreamCodec>, Status> OpenStream(const Attempt& attempt) override {
    if (Status fault = Check(attempt.request_as<PlainHttpRequest>()); !fault.ok()) return fault;
    return std::make_unique<HttpStreamCodec<PlainHttpClientCodec>>(connection(), *this, attempt);
  }

  void SendStreamRequest(const Attempt& attempt, const Payload* /*message*/) {
    const auto& request = attempt.request_as<StreamedHttpRequest>();
    streamed_ = {attempt.id, request.head, AsksToClose(request.message.headers())};
    streaming_.store(true, std::memory_order_release);
    Write(attempt);
  }

  Status Decode(NoncontiguousBuffer& input) override {
    set_answers_head(sent_head_.load(std::memory_order_acquire));
    Status status = HttpClientCodec::Decode(input);
    if (awaits_body() && streaming_.load(std::memory_order_acquire)) PassOn();
    return status;
  }

 private:
  struct Streamed {
    uint64_t id = 0;
    std::shared_ptr<HttpResponse> head;  // Null once it is filled in.
    bool asks_to_close = false;
  };

  static Status Check(const PlainHttpRequest& request) {
    if (request.message.method() == HttpMethod::Connect || !request.attachment->Empty() ||
        !(request.metadata->empty() || IsOnlyTraceContext(*request.metadata))) {
      return Status(rpc::STATUS_NOT_SUPPORTED,
                    "CallHttp supports no CONNECT, no attachment and no metadata");
    }
    return CheckCompression(request.compression);
  }

  void Write(const Attempt& attempt) {
    const auto& request = attempt.request_as<PlainHttpRequest>();
    if (request.metadata->empty()) return Write(request.message, attempt.host);
    HttpRequest traced = request.message;
    if (const auto trace = ReadTraceContext(*request.metadata)) {
      WriteTraceContext(*trace, &traced.headers());
    }
    Write(traced, attempt.host);
  }

  void Write(const HttpRequest& message, std::string_view host) {
    sent_head_.store(message.method() == HttpMethod::Head, std::memory_order_release);
    HttpHeadWriter writer;
    SendFrame(connection(), WriteRequestHead(message, host, writer),
              Payload(message.noncontiguous_body()));
  }

  void CopyHead(HttpResponse& response) const {
    response.set_status(static_cast<HttpStatus>(head().status));
    response.set_version(head().version);
    response.headers() = CopyHeaders();
  }

  // Gives the stream what has arrived of its response, and returns it. Null if it has been closed.
  std::shared_ptr<Stream> PassOn() {
    std::shared_ptr<Stream> stream = connection().streams().Find(streamed_.id);
    if (!stream) return nullptr;
    if (streamed_.head) {
      CopyHead(*std::exchange(streamed_.head, nullptr));
      stream->Deliver({});
    }
    if (!body().Empty()) connection().streams().Deliver(stream, std::exchange(body(), {}));
    return stream;
  }

  // It retires the connection before the caller can offer that to another. Whatever follows this
  // response would be taken for the answer to that one.
  Status Deliver(bool more_follows) override {
    const bool spent = more_follows || !head().keep_alive || head().status == 101;
    if (streaming_.load(std::memory_order_acquire)) {
      const std::shared_ptr<Stream> stream = PassOn();
      if (spent || streamed_.asks_to_close) connection().Retire();
      streaming_ = false;
      if (stream) stream->End({});
      return {};
    }
    Attempt* attempt = connection().ClaimNext();
    if (!attempt) {
      return Status(rpc::STATUS_MALFORMED_DATA, "nothing asked for " + DescribeResponse());
    }
    const auto& request = attempt->request_as<PlainHttpRequest>();
    CopyHead(request.response);
    request.response.set_body(std::move(body()));
    if (spent || AsksToClose(request.message.headers())) connection().Retire();
    attempt->done.Wake();
    return {};
  }

  std::atomic<bool> sent_head_{false};
  std::atomic<bool> streaming_{false};  // While it is set, `streamed_` is the strand's.
  Streamed streamed_;
};

}  // namespace

std::unique_ptr<ClientCodec> NewHttpRpcClientCodec(ClientConnection& connection) {
  return std::make_unique<HttpRpcClientCodec>(connection);
}

std::unique_ptr<ClientCodec> NewPlainHttpClientCodec(ClientConnection& connection) {
  return std::make_unique<PlainHttpClientCodec>(connection);
}

}  // namespace flare::internal
