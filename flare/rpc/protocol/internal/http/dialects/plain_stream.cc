// Plain HTTP requests whose handler streams. Each is a streaming call whose messages are pieces of
// the bodies, so it has the flow control, the memory budget and the cancellation of any other.
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "flare/base/internal/compact.h"
#include "flare/base/logging.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/timer.h"
#include "flare/http/internal/body_meter.h"
#include "flare/rpc/http_stream.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/http/dialects/plain.h"

namespace flare::internal {
namespace {

constexpr std::string_view kHeartbeat = ":\n\n";  // An empty comment.
constexpr size_t kBreaksAfterAnEvent = 2;

// Whatever has arrived is a message.
Status MeasurePiece(const NoncontiguousBuffer& bytes, size_t /*max_bytes*/, size_t* size) {
  *size = bytes.ByteSize();
  return {};
}

constexpr HttpFraming kPieces = {.measure = MeasurePiece, .unwrap = nullptr, .open_ended = false};

// How many line breaks a text ends with, if it ended with `before` until `bytes` were added.
size_t FinalLineBreaks(size_t before, const NoncontiguousBuffer& bytes) {
  for (std::string_view part : bytes) {
    if (const size_t last = part.find_last_not_of("\r\n"); last != std::string_view::npos) {
      part.remove_prefix(last);
      before = 0;
    }
    before += std::ranges::count(part, '\n');
  }
  return before;
}

class PlainStreamCall final : public StreamingExchangeCallOn<StreamingHttpCall> {
 public:
  PlainStreamCall(HttpExchange& exchange, const HttpRequestHead& head, bool whole)
      : StreamingExchangeCallOn(exchange), asked_with_(head.method), came_whole_(whole) {
    if (!whole) exchange.set_framing(&kPieces);
  }

 private:
  // The handler's view. Writers take turns, each for all of its bytes.
  class Handle final : public HttpStream {
   public:
    explicit Handle(PlainStreamCall& call) : call_(call) {}

    std::optional<NoncontiguousBuffer> Read() override { return call_.ReadPiece(); }
    bool Write(NoncontiguousBuffer bytes) override {
      const std::lock_guard lock(call_.writing_);
      return call_.WritePieces(std::move(bytes));
    }
    bool BeginEvents(std::chrono::milliseconds heartbeat) override {
      const std::lock_guard lock(call_.writing_);
      return call_.BeginEvents(heartbeat);
    }
    bool WriteEvent(const ServerSentEvent& event) override {
      return HttpStream::BeginEvents() && HttpStream::Write(event.Serialize());
    }
    bool WaitForCancellation(SteadyTime until) override { return call_.AwaitCancellation(until); }
    void Abort() override {
      call_.Break(Status(rpc::STATUS_FAILED, "the handler has aborted the response"));
    }
    Status status() const override { return call_.stream()->status(); }

   private:
    PlainStreamCall& call_;
  };

  const Server::Options& options() const { return connection().server().options(); }

  // Ends the stream, and tells whoever waits or works for it.
  void Break(Status why) {
    stream()->Abort(std::move(why));
    Discourage();
  }

  // The request.

  bool came_whole() const override { return came_whole_; }

  bool TakeBody() override {
    const size_t limit = options().maximum_packet_size;
    while (auto piece = ReadPiece()) {
      Status room = ChargeParsed(piece->ByteSize());
      AppendCompactly(std::move(*piece), &request());
      if (request().ByteSize() > limit) {
        compression().request_too_large = true;
        room = Status(rpc::STATUS_MALFORMED_DATA,
                      fmt::format("the body exceeds {} bytes (maximum_packet_size)", limit));
      }
      if (!room.ok()) Break(std::move(room));
    }
    if (status().ok()) Fail(stream()->status());
    return status().ok() && MoveBody(*this, &http_request());
  }

  // This sets `opened_` and then looks at `client_closed_`; OnEndOfInput does the reverse.
  HttpStream& OpenStream() override {
    taken_body_ = http_request().noncontiguous_body();
    http_request().set_body(NoncontiguousBuffer());
    opened_ = true;
    if (client_closed_) Discourage();
    return handle_;
  }

  std::optional<NoncontiguousBuffer> ReadPiece() {
    if (!taken_body_.Empty()) return std::exchange(taken_body_, {});
    const std::chrono::milliseconds timeout = options().request_read_timeout;
    NoncontiguousBuffer piece;
    const Stream::Arrival arrival = stream()->Receive(&piece, TimeAfter(PatienceOf(timeout)));
    if (arrival == Stream::Arrival::kMessage) return piece;
    if (arrival == Stream::Arrival::kNotYet) {
      upload_stalled_ = true;
      Break(Status(rpc::STATUS_TIMEOUT,
                   fmt::format("no more of the body has come for {} ms (request_read_timeout)",
                               timeout.count())));
    }
    return std::nullopt;
  }

  // A client that has gone looks like one that has only finished sending, and no write may come
  // that would tell them apart. So the handler is told, but what it writes without asking is still
  // sent.
  void OnEndOfInput() override {
    client_closed_ = true;
    if (opened_) Discourage();
  }

  bool AwaitCancellation(SteadyTime until) {
    if (!controller().WaitForCancellation(until)) return false;
    Break(discouraged() ? Status(rpc::STATUS_CANCELLED, "the client has gone")
                        : Status(rpc::STATUS_TIMEOUT, "the stream's deadline has passed"));
    return true;
  }

  // The response. These are called under `writing_`.

  bool WritePieces(NoncontiguousBuffer bytes) {
    if (!std::exchange(has_written_, true) && !BeginBody()) return false;
    if (!stream()->status().ok()) return false;
    if (Status fault = meter_.Add(bytes.ByteSize()); !fault.ok()) {
      Break(Logged(std::move(fault)));
      return false;
    }
    if (has_events_) final_line_breaks_ = FinalLineBreaks(final_line_breaks_, bytes);
    while (owes_head() || !bytes.Empty()) {
      const size_t size = std::min(bytes.ByteSize(), Stream::kPieceBytes);
      if (!stream()->WriteBytes(bytes.Cut(size), PatienceOf(options().idle_timeout))) {
        if (!replied()) Discourage();
        return false;
      }
      sent_bytes_ += size;
    }
    return true;
  }

  // False if there is to be none.
  bool BeginBody() {
    const HttpResponse& response = http_response();
    if (!IsFinal(response.status())) {
      Break(ReportBadStatus(*this, response));
    } else if (asked_with_ == HttpMethod::Head || !HasContent(response.status())) {
      stream()->Write(nullptr, /*last=*/true, /*compressible=*/false);
      Discourage();
    } else {
      meter_ = BodyMeter(response.headers(), rpc::STATUS_SERIALIZE_RESPONSE);
    }
    return stream()->status().ok();
  }

  Status Logged(Status length) const {
    if (!length.ok()) {
      FLARE_LOG_ERROR_EVERY_SECOND("Failing a response of {}: {}", method()->name(),
                                   length.message());
    }
    return length;
  }

  // This sets `endless_` and then looks at the server; that closes and then looks at `endless_`.
  // The head goes first, as an EventSource gives up for good on a 503.
  bool BeginEvents(std::chrono::milliseconds heartbeat) {
    if (std::exchange(has_events_, true)) return WritePieces({});
    HttpHeaders& headers = http_response().headers();
    headers.Set("Content-Type", "text/event-stream");
    if (!headers.contains("Cache-Control")) headers.Append("Cache-Control", "no-cache");
    if (!WritePieces({})) return false;
    if (heartbeat.count() > 0) heartbeat_ = fiber::SetTimer(heartbeat, [this] { Beat(); });
    endless_ = asked_with_ == HttpMethod::Get;
    if (connection().server().admission().closed()) OnServerStopping();
    return stream()->status().ok();
  }

  // A relay writes pieces as they come, and one may end within an event.
  void Beat() {
    const std::unique_lock lock(writing_, std::try_to_lock);
    if (lock && final_line_breaks_ >= kBreaksAfterAnEvent)
      WritePieces(CreateBufferSlow(kHeartbeat));
  }

  void OnServerStopping() override {
    if (endless_) ServerCall::Cancel(Cancellation::kServerStopping);
  }

  void Send(const Payload* piece, bool /*last*/) override { SendPart({.message = piece}); }

  void SendPart(HttpOutput&& output) {
    if (!TakeHead()) return exchange().Send(std::move(output));
    HttpHeaders& headers = http_response().headers();
    // Or nginx holds the body back.
    if (!headers.contains("X-Accel-Buffering")) headers.Append("X-Accel-Buffering", "no");
    HttpResponseHead head = HeadOf(http_response());
    if (HasContent(head.status)) head.body_bytes = StatedLength(headers);
    output.head = &head;
    exchange().Send(std::move(output));
  }

  // The end. The stream has been aborted, so no writer waits any more.

  Status CheckEnd() override {
    if (heartbeat_ != 0) fiber::KillTimerAndWait(heartbeat_);
    if (!status().ok()) return {};
    const HttpResponse& response = http_response();
    return IsFinal(response.status()) ? Logged(meter_.End()) : ReportBadStatus(*this, response);
  }

  std::optional<HttpSummary> SummarizeHttp() override {
    const bool refused = !status().ok() && owes_head();
    const HttpStatus sent = refused ? FailurePage().status() : http_response().status();
    const size_t whole_bytes = refused ? 0 : http_response().body_size();
    return HttpSummary{ToStringView(http_request().method()), http_request().path(),
                       static_cast<int>(sent), owes_head() ? whole_bytes : sent_bytes_.load()};
  }

  void WriteEnd(const Payload* /*unused*/) override {
    exchange().ResumeReceiving();  // What is left of the request is read, and dropped.
    if (!status().ok() && owes_head()) return exchange().Respond(FailurePage());
    if (!has_written_) return exchange().Respond(http_response());
    const bool complete =
        status().ok() || (endless_ && status().code() == rpc::STATUS_OUT_OF_SERVICE);
    SendPart({.last = true, .cut_short = !complete});
  }

  // A body that has stalled or broken off is its client's fault, and ends the connection.
  HttpResponse FailurePage() const {
    HttpResponse page = exchange().FailurePage();
    if (!upload_stalled_ && status().code() != rpc::STATUS_IO_ERROR) return page;
    page.set_status(upload_stalled_ ? HttpStatus::RequestTimeout : HttpStatus::BadRequest);
    page.headers().Set("Connection", "close");
    return page;
  }

  Handle handle_{*this};
  const HttpMethod asked_with_;
  const bool came_whole_;
  NoncontiguousBuffer taken_body_;  // The reader's.
  std::atomic<bool> opened_{false};
  std::atomic<bool> client_closed_{false};
  std::atomic<bool> upload_stalled_{false};
  std::atomic<bool> endless_{false};  // It has events, and its client reconnects by itself.

  fiber::Mutex writing_;
  BodyMeter meter_;
  std::atomic<size_t> sent_bytes_{0};
  fiber::TimerId heartbeat_ = 0;
  size_t final_line_breaks_ = kBreaksAfterAnEvent;
  bool has_written_ = false;
  bool has_events_ = false;
};

}  // namespace

std::unique_ptr<StreamingHttpCall> NewPlainStreamCall(HttpExchange& exchange,
                                                      const HttpRequestHead& head, bool whole) {
  return std::make_unique<PlainStreamCall>(exchange, head, whole);
}

}  // namespace flare::internal
