// The client of plain HTTP requests: http://.
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "flare/http/internal/body_meter.h"
#include "flare/http/internal/h1/writer.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/client/plain_http.h"
#include "flare/rpc/protocol/internal/http/client_codec.h"
#include "flare/rpc/protocol/internal/http/codec.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

class PlainHttpClientCodec final : public HttpClientCodec {
 public:
  explicit PlainHttpClientCodec(ClientConnection& connection) : HttpClientCodec(connection) {}

  Status Send(const Attempt& attempt) override {
    Status status = Check(attempt.request_as<PlainHttpRequest>());
    if (status.ok()) Write(attempt);
    return status;
  }

  Expected<std::unique_ptr<StreamCodec>, Status> OpenStream(const Attempt& attempt) override {
    if (Status fault = Check(attempt.request_as<PlainHttpRequest>()); !fault.ok()) return fault;
    return std::make_unique<Sender>(*this, attempt);
  }

  Status Decode(NoncontiguousBuffer& input) override {
    set_answers_head(sent_head_.load(std::memory_order_acquire));
    return HttpClientCodec::Decode(input);
  }

 private:
  struct Streamed {
    uint64_t id = 0;
    std::shared_ptr<HttpResponse> head;  // Null once it is filled in.
    bool asks_to_close = false;
  };

  // Sends the request of a stream, as StreamedHttpRequest says.
  class Sender final : public SoleStreamCodec {
   public:
    Sender(PlainHttpClientCodec& codec, const Attempt& attempt)
        : SoleStreamCodec(codec.connection()),
          codec_(codec),
          attempt_(attempt),
          length_(StatedLength(attempt.request_as<PlainHttpRequest>().message.headers())) {}

    void Send(const Payload* piece, bool last) override {
      if (!std::exchange(begun_, true)) return Begin(/*whole=*/last);
      const Payload none;
      const HttpFields no_trailers;
      HttpHeadWriter front;
      NoncontiguousBuffer back;
      if (!length_)
        WriteChunk(piece ? piece->size() : 0, last ? &no_trailers : nullptr, front, &back);
      if (piece || !length_) SendFrame(connection(), front.text(), piece ? *piece : none, back);
    }

   private:
    void Begin(bool whole) {
      const auto& request = attempt_.request_as<StreamedHttpRequest>();
      codec_.streamed_ = {attempt_.id, request.head, AsksToClose(request.message.headers())};
      codec_.set_streaming(true);
      if (whole) return codec_.Write(attempt_);
      codec_.sent_head_ = request.message.method() == HttpMethod::Head;
      HttpHeadWriter writer;
      connection().Write(WriteUploadHead(Traced(request), attempt_.host, length_, writer));
    }

    PlainHttpClientCodec& codec_;
    const Attempt& attempt_;
    const std::optional<uint64_t> length_;
    bool begun_ = false;
  };

  static Status Check(const PlainHttpRequest& request) {
    if (request.message.method() == HttpMethod::Connect || !request.attachment->Empty() ||
        !(request.metadata->empty() || IsOnlyTraceContext(*request.metadata))) {
      return Status(rpc::STATUS_NOT_SUPPORTED,
                    "CallHttp supports no CONNECT, no attachment and no metadata");
    }
    return CheckCompression(request.compression);
  }

  static HttpRequest Traced(const PlainHttpRequest& request) {
    HttpRequest traced = request.message;
    if (const auto trace = ReadTraceContext(*request.metadata)) {
      WriteTraceContext(*trace, &traced.headers());
    }
    return traced;
  }

  void Write(const Attempt& attempt) {
    const auto& request = attempt.request_as<PlainHttpRequest>();
    if (request.metadata->empty()) return Write(request.message, attempt.host);
    Write(Traced(request), attempt.host);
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

  void PassOn() override {
    const std::shared_ptr<Stream> stream = connection().streams().Find(streamed_.id);
    if (!stream) return body().Clear();
    if (streamed_.head) {
      CopyHead(*std::exchange(streamed_.head, nullptr));
      stream->Deliver({});
    }
    if (!body().Empty()) connection().streams().Deliver(stream, std::exchange(body(), {}));
  }

  Status Deliver() override {
    if (streaming()) {
      PassOn();
      const std::shared_ptr<Stream> stream = connection().streams().Find(streamed_.id);
      if (streamed_.asks_to_close) connection().Retire();
      set_streaming(false);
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
    if (AsksToClose(request.message.headers())) connection().Retire();
    attempt->done.Wake();
    return {};
  }

  std::atomic<bool> sent_head_{false};
  Streamed streamed_;  // The strand's, while it is streaming().
};

}  // namespace

// The query is left out, as it may hold a secret.
void DescribePlainHttp(const ClientRequest& request, OpenSpan& span) {
  const auto& http = static_cast<const PlainHttpRequest&>(request);
  span.SetName(ToStringView(http.message.method()));
  span.SetAttribute("http.request.method", ToStringView(http.message.method()));
  span.SetAttribute("url.path", http.message.path());
  if (span.has_error()) return;  // There may be no response.
  const int status = static_cast<int>(http.response.status());
  span.SetAttribute("http.response.status_code", status);
  if (status >= 400) span.SetError(std::to_string(status));
}

std::unique_ptr<ClientCodec> NewPlainHttpClientCodec(ClientConnection& connection) {
  return std::make_unique<PlainHttpClientCodec>(connection);
}

}  // namespace flare::internal
