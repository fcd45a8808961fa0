#include <fmt/format.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>

#include "flare/http/internal/h1/parser.h"
#include "flare/http/internal/h1/writer.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/internal/client/client_stream.h"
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

void SendRpc(ClientConnection& connection, const ClientCall& call, std::string_view media_type,
             const Payload& body) {
  HttpHeadWriter writer;
  writer.RequestLine(HttpMethod::Post, kRpcPathPrefix, call.request.method->full_name());
  writer.Field("Host", call.host);
  writer.Field(kRpcSeqNo, call.id);
  if (const uint32_t timeout = call.TimeoutMs()) writer.Field(kRpcTimeout, timeout);
  for (const auto& [name, value] : *call.request.metadata) writer.Field(name, value);
  writer.Field("Content-Type", media_type);
  if (call.request.compression != kUncompressed && body.size() != 0) {
    writer.Field(kContentEncoding, "gzip");
  }
  if (!call.request.method->server_streaming()) writer.Field(kAcceptEncoding, "gzip");
  writer.Field("Content-Length", body.size());
  SendFrame(connection, writer.End(), body);
}

// Sends the one request of a server stream.
class HttpStreamCodec final : public SoleStreamCodec {
 public:
  HttpStreamCodec(ClientConnection& connection, const ClientCall& call, std::string_view media_type)
      : SoleStreamCodec(connection), host_(call.host), media_type_(media_type), id_(call.id) {
    request_.method = call.request.method;
    request_.metadata = call.request.metadata;  // The stub sends before it returns.
    request_.deadline = call.request.deadline;
  }

  void Send(const Payload* message, bool /*last*/) override {
    ClientCall call(request_, ReadSteadyClock());
    call.id = id_;
    call.host = host_;
    SendRpc(connection(), call, media_type_, *message);
  }

 private:
  ClientRequest request_;
  const std::string host_;
  const std::string_view media_type_;
  const uint64_t id_;
};

class HttpRpcClientCodec final : public HttpClientCodec {
 public:
  explicit HttpRpcClientCodec(ClientConnection& connection)
      : HttpClientCodec(connection),
        media_type_(
            std::ranges::find(kRpcMediaTypes, connection.protocol().name, &RpcMediaType::protocol)
                ->name) {}

  Status Send(const ClientCall& call) override {
    const ClientRequest& request = call.request;
    if (!request.method) {
      return Status(rpc::STATUS_NOT_SUPPORTED, "plain HTTP needs a channel to http://");
    }
    if (!request.attachment->Empty()) {
      return Status(rpc::STATUS_NOT_SUPPORTED, "HTTP carries no attachment; flare:// does");
    }
    if (Status status = CheckCompression(request.compression); !status.ok()) return status;
    SendRpc(connection(), call, media_type_, request.body);
    return {};
  }

  Expected<std::unique_ptr<StreamCodec>, Status> OpenStream(const ClientCall& call) override {
    if (call.request.method->client_streaming()) {
      return Status(rpc::STATUS_NOT_SUPPORTED, "HTTP/1 carries no stream from the client");
    }
    return std::make_unique<HttpStreamCodec>(connection(), call, media_type_);
  }

 private:
  struct Fields {
    std::optional<uint64_t> seqno;
    int error_code = 0;
    std::string_view error_reason;
    std::optional<CompressionAlgorithm> compression = kUncompressed;
    bool never_started = false;
  };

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
    if (fields_.error_code != 0 || head().status != 200) return stream->End(Outcome());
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
    ClientCall* call = connection().Claim(*fields_.seqno);
    if (!call) {
      EndStream(*fields_.seqno);
      return {};
    }
    call->packing.algorithm = fields_.compression.value_or(kUncompressed);
    call->status = Outcome();
    call->never_ran = fields_.never_started && fields_.error_code != 0;
    call->response = std::move(body());
    call->done.Wake();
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

  Status Send(const ClientCall& call) override {
    const HttpRequest* request = call.request.http_request;
    if (!request) {
      return Status(rpc::STATUS_NOT_SUPPORTED,
                    "http:// is for CallHttp; a protobuf method needs the likes of http+pb://");
    }
    if (request->method() == HttpMethod::Connect || !call.request.attachment->Empty() ||
        !call.request.metadata->empty()) {
      return Status(rpc::STATUS_NOT_SUPPORTED,
                    "CallHttp supports no CONNECT, no attachment and no metadata");
    }
    if (Status status = CheckCompression(call.request.compression); !status.ok()) return status;
    sent_head_.store(request->method() == HttpMethod::Head, std::memory_order_release);
    HttpHeadWriter writer;
    SendFrame(connection(), WriteRequestHead(*request, call.host, writer),
              Payload(request->noncontiguous_body()));
    return {};
  }

  Status Decode(NoncontiguousBuffer& input) override {
    set_answers_head(sent_head_.load(std::memory_order_acquire));
    return HttpClientCodec::Decode(input);
  }

 private:
  Status Deliver(bool more_follows) override {
    ClientCall* call = connection().ClaimOnly();
    if (!call) return Status(rpc::STATUS_MALFORMED_DATA, "nothing asked for " + DescribeResponse());
    HttpResponse* response = call->request.http_response;
    if (!response) {  // Send is about to refuse this call.
      call->status = Status(rpc::STATUS_MALFORMED_DATA, "nothing asked for " + DescribeResponse());
    } else {
      response->set_status(static_cast<HttpStatus>(head().status));
      response->set_version(head().version);
      response->headers() = CopyHeaders();
      response->set_body(std::move(body()));
    }
    // Before the caller can offer the connection to another. Whatever follows this response would
    // be taken for the answer to that one.
    if (!response || more_follows || !head().keep_alive || head().status == 101 ||
        AsksToClose(call->request.http_request->headers())) {
      connection().Retire();
    }
    call->done.Wake();
    return {};
  }

  std::atomic<bool> sent_head_{false};
};

}  // namespace

std::unique_ptr<ClientCodec> NewHttpRpcClientCodec(ClientConnection& connection) {
  return std::make_unique<HttpRpcClientCodec>(connection);
}

std::unique_ptr<ClientCodec> NewPlainHttpClientCodec(ClientConnection& connection) {
  return std::make_unique<PlainHttpClientCodec>(connection);
}

}  // namespace flare::internal
