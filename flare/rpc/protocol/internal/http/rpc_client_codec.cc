// The client of protobuf calls as POSTs: http+pb:// and its kin. codec.h has what it agrees on with
// the server.
#include <fmt/format.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "flare/http/internal/h1/writer.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/protocol/internal/google_status.h"
#include "flare/rpc/protocol/internal/http/client_codec.h"
#include "flare/rpc/protocol/internal/http/codec.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// For a response without Rpc-Error-Code, which is most likely a proxy's.
int CodeOfHttpStatus(int status) {
  switch (status) {
    case 401:
      return rpc::STATUS_UNAUTHENTICATED;
    case 403:
      return rpc::STATUS_PERMISSION_DENIED;
    case 413:
      return rpc::STATUS_RESOURCE_EXHAUSTED;
    case 429:
    case 503:
      return rpc::STATUS_OVERLOADED;
    case 502:
      return rpc::STATUS_IO_ERROR;
    case 504:
      return rpc::STATUS_TIMEOUT;
    default:
      return rpc::STATUS_FAILED;
  }
}

Status Malformed(std::string why) { return Status(rpc::STATUS_MALFORMED_DATA, std::move(why)); }

Status Failure(int code, std::string reason, std::string_view details) {
  Status failure(code, std::move(reason));
  DecodeDetails(details, &failure);
  return failure;
}

// From the bytes of an end frame.
Status ReadStreamStatus(std::string_view text, std::string_view details) {
  const std::optional<int> code = ParseDecimal<int>(TakeUntil(&text, ' '));
  if (!code) return Malformed("the stream's end has no status");
  return Failure(*code, std::string(text), details);
}

bool IsMetadata(std::string_view name) {
  return !IsReservedMetadataName(name) && !EqualsIgnoringCase(name, "Date") &&
         !EqualsIgnoringCase(name, "X-Accel-Buffering");
}

class HttpRpcClientCodec final : public HttpClientCodec {
 public:
  explicit HttpRpcClientCodec(ClientConnection& connection)
      : HttpClientCodec(connection),
        media_type_(
            std::ranges::find(kRpcMediaTypes, connection.protocol().name, &RpcMediaType::protocol)
                ->name) {}

  Status Send(const Attempt& attempt) override {
    if (&attempt.request.kind == &kProbeRequests) return SendProbe(attempt);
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
    return std::make_unique<Sender>(*this, attempt);
  }

  void OnClosed() override {
    if (fields_.stream_status) EndStream();
  }

 private:
  // Sends the one request of a stream, which has the connection to itself.
  class Sender final : public SoleStreamCodec {
   public:
    Sender(HttpRpcClientCodec& codec, const Attempt& attempt)
        : SoleStreamCodec(codec.connection()), codec_(codec), attempt_(attempt) {}

    void Send(const Payload* message, bool /*last*/) override {
      codec_.SendStreamRequest(attempt_, message);
    }

   private:
    HttpRpcClientCodec& codec_;
    const Attempt& attempt_;
  };

  // What is known of the current response.
  struct Fields {
    std::optional<uint64_t> seqno;
    int error_code = 0;
    std::string_view error_reason;
    std::string_view error_details;
    std::string_view content_type;
    std::optional<CompressionAlgorithm> compression = kUncompressed;
    bool never_started = false;
    bool multiplexes = false;
    bool framed = false;
    std::unique_ptr<ResponseMetadata> metadata;
    std::optional<Status> stream_status;  // From the end frame.
  };

  // It runs no method. Whatever the status of its answer, that has the proof or lacks it.
  Status SendProbe(const Attempt& attempt) {
    HttpHeadWriter writer;
    writer.RequestLine(HttpMethod::Options, kRpcPathPrefix, "");
    writer.Field("Host", attempt.host);
    writer.Field("Connection", kMultiplexOption);
    connection().Write(writer.End());
    return {};
  }

  void SendStreamRequest(const Attempt& attempt, const Payload* message) {
    set_streaming(true);
    Write(attempt, MillisecondsLeft(attempt.request.deadline, ReadSteadyClock()), *message,
          /*gzipped=*/false);
  }

  // A call has no Rpc-SeqNo before it shares a connection. A proxy would pass that on, and the
  // server would take the proxy's connection for a multiplexed one.
  void Write(const Attempt& attempt, uint32_t timeout_ms, const Payload& body, bool gzipped) {
    const auto& request = attempt.request_as<MethodRequest>();
    HttpHeadWriter writer;
    writer.RequestLine(HttpMethod::Post, kRpcPathPrefix, request.name);
    writer.Field("Host", attempt.host);
    if (connection().shared()) {
      writer.Field(kRpcSeqNo, attempt.id);
    } else if (streaming()) {
      writer.Field(kRpcSeqNo, attempt.id);
      writer.Field(kRpcFraming, kLengthFraming);
    } else {
      writer.Field("Connection", kMultiplexOption);
    }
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
    if (name == "Content-Length" || name == "Date") return;  // Spares each reply the rest.
    if (EqualsIgnoringCase(name, kRpcSeqNo)) {
      fields_.seqno = ParseDecimal<uint64_t>(value);
    } else if (EqualsIgnoringCase(name, "Content-Type")) {
      fields_.content_type = value;
    } else if (EqualsIgnoringCase(name, kRpcErrorCode)) {
      fields_.error_code = ParseDecimal<int>(value).value_or(rpc::STATUS_FAILED);
    } else if (EqualsIgnoringCase(name, kRpcErrorReason)) {
      fields_.error_reason = value;
    } else if (EqualsIgnoringCase(name, kContentEncoding)) {
      fields_.compression = AddContentEncoding(fields_.compression, value);
    } else if (EqualsIgnoringCase(name, kRpcNeverStarted)) {
      fields_.never_started = value == "1";
    } else if (EqualsIgnoringCase(name, kRpcFraming)) {
      fields_.framed = value == kLengthFraming;
    } else if (name == "Connection") {
      // In this spelling only. Proxies that do pass the field on, such as HAProxy, respell its
      // name.
      fields_.multiplexes = value == kMultiplexOption;
    } else if (IsMetadata(name)) {
      metadata().headers.Append(name, value);
    } else if (EqualsIgnoringCase(name.substr(0, kRpcTrailerPrefix.size()), kRpcTrailerPrefix)) {
      name.remove_prefix(kRpcTrailerPrefix.size());
      if (!name.empty()) metadata().trailers.Append(name, value);
    } else if (EqualsIgnoringCase(name, kRpcErrorDetails)) {
      fields_.error_details = value;
    } else {
      HttpClientCodec::OnHeader(name, value);
    }
  }

  void ForgetHeaders() override { fields_ = {}; }

  ResponseMetadata& metadata() {
    if (!fields_.metadata) fields_.metadata = std::make_unique<ResponseMetadata>();
    return *fields_.metadata;
  }

  std::unique_ptr<ResponseMetadata> TakeMetadata() {
    if (trailers().empty()) return std::move(fields_.metadata);
    for (const auto& [name, value] : trailers()) {
      if (IsMetadata(name)) metadata().trailers.Append(name, value);
    }
    return std::move(fields_.metadata);
  }

  uint64_t AnsweredId() override {
    return connection().shared() ? fields_.seqno.value_or(0) : connection().last_id();
  }

  Status Deliver() override {
    const bool shared = connection().shared();
    if (shared && !fields_.seqno)
      return Malformed("a reply has no Rpc-SeqNo: " + DescribeResponse());
    if (streaming()) {
      EndStream();
      return {};
    }
    Attempt* attempt = connection().Claim(AnsweredId());
    if (!attempt) return shared ? Status() : Malformed("nothing asked for " + DescribeResponse());
    attempt->packing.algorithm = fields_.compression.value_or(kUncompressed);
    attempt->status = Outcome();
    if (!shared) {
      if (attempt->status.ok()) attempt->status = CheckIsReply();
      if (fields_.multiplexes) connection().AllowSharing();
    }
    attempt->never_ran = never_started();
    attempt->response_metadata = TakeMetadata();
    attempt->response = std::move(body());
    attempt->done.Wake();
    return {};
  }

  // Any web server says 200, and an empty page would parse as a message.
  Status CheckIsReply() {
    std::string_view type = fields_.content_type;
    if (EqualsIgnoringCase(TrimBlanks(TakeUntil(&type, ';')), media_type_)) return {};
    return Malformed(
        fmt::format("the reply's Content-Type is not {}: {}", media_type_, DescribeResponse()));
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
      return Failure(fields_.error_code, std::move(reason), fields_.error_details);
    }
    if (head().status != 200) return Status(CodeOfHttpStatus(head().status), DescribeResponse());
    if (!streaming() && !trailers().empty() && trailers().contains(kRpcErrorCode)) {
      return Malformed("the method streams, and the call was unary");
    }
    return {};
  }

  // The rest is for streams.

  // Null if it has been closed.
  std::shared_ptr<Stream> FindStream() { return connection().streams().Find(AnsweredId()); }

  bool HasMessages() const {
    return head().status == 200 && fields_.error_code == 0 &&
           fields_.compression == kUncompressed && !refused();
  }

  // Without frames, each chunk is a message.
  void OnChunk() override {
    if (!streaming() || fields_.framed || !HasMessages() || RefuseIfTooLarge(body().ByteSize()))
      return;
    if (body().ByteSize() == kEmptyMessageChunk.size() &&
        FlattenSlow(body()) == kEmptyMessageChunk) {
      body().Clear();
    }
    NoncontiguousBuffer message = std::exchange(body(), {});
    if (const auto stream = FindStream())
      connection().streams().Deliver(stream, std::move(message));
  }

  void PassOn() override {
    if (!fields_.framed || !HasMessages()) return;
    const std::shared_ptr<Stream> stream = FindStream();
    if (!stream) return body().Clear();
    while (!fields_.stream_status && TakeFrame(stream)) {
    }
    if (fields_.stream_status && !body().Empty())
      Refuse(Malformed("bytes follow the stream's end"));
  }

  // False if no whole one is there, or it is refused.
  bool TakeFrame(const std::shared_ptr<Stream>& stream) {
    std::array<uint8_t, kStreamFrameHeadBytes> front{};
    if (body().ByteSize() < front.size()) return false;
    FlattenToSlow(body(), front.data(), front.size());
    const auto kind = static_cast<StreamFrameKind>(front[0]);
    size_t size = 0;
    for (size_t i = 1; i != front.size(); ++i) size = size << 8 | front[i];
    if (kind > StreamFrameKind::kDetails) {
      Refuse(Malformed(fmt::format("a frame of the stream has the unknown kind {}", front[0])));
      return false;
    }
    if (RefuseIfTooLarge(size) || body().ByteSize() - front.size() < size) return false;
    body().Skip(front.size());
    NoncontiguousBuffer bytes = body().Cut(size);
    if (kind == StreamFrameKind::kMessage) {
      connection().streams().Deliver(stream, std::move(bytes));
    } else if (kind == StreamFrameKind::kDetails) {
      stream_details_ = FlattenSlow(bytes);
    } else {
      fields_.stream_status = ReadStreamStatus(FlattenSlow(bytes), stream_details_);
    }
    return true;
  }

  // Not at the end frame, but at the end of the response: the connection is then free for another.
  void EndStream() {
    const std::shared_ptr<Stream> stream = FindStream();
    Status status = StreamOutcome();
    set_streaming(false);
    stream_details_ = {};
    if (stream) stream->End(std::move(status), never_started(), TakeMetadata());
  }

  Status StreamOutcome() {
    if (fields_.stream_status) return *fields_.stream_status;
    if (Status failure = Outcome(); !failure.ok()) return failure;
    if (!HasMessages()) return Malformed("the stream is compressed, which was not asked for");
    if (fields_.framed) return Status(rpc::STATUS_IO_ERROR, "the stream was cut short of its end");
    const std::optional<std::string_view> word = trailers().TryGet(kRpcErrorCode);
    if (!word) return Malformed("the reply is not a stream");
    if (*word == kStreamSuccess) return {};
    const int code = ParseDecimal<int>(*word).value_or(0);
    return Failure(code != 0 ? code : rpc::STATUS_FAILED,
                   std::string(trailers().TryGet(kRpcErrorReason).value_or(*word)),
                   trailers().TryGet(kRpcErrorDetails).value_or(""));
  }

  const std::string_view media_type_;
  Fields fields_;
  std::string stream_details_;  // From the frame before the end.
};

}  // namespace

std::unique_ptr<ClientCodec> NewHttpRpcClientCodec(ClientConnection& connection) {
  return std::make_unique<HttpRpcClientCodec>(connection);
}

}  // namespace flare::internal
