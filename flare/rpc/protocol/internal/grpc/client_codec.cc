#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "flare/base/internal/compact.h"
#include "flare/base/internal/text.h"
#include "flare/base/internal/thread_cache.h"
#include "flare/base/logging.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/response_metadata.h"
#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/protocol/internal/grpc/codec.h"
#include "flare/rpc/protocol/internal/grpc/wire.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// What gRPC's servers allow, unless they are told otherwise.
constexpr Duration kUsualTimeBetweenPings = std::chrono::minutes(5);
constexpr size_t kMaxGoAwayTextBytes = 200;

constexpr HttpHeaders::Field kPlainHead[] = {{":method", "POST"}, {":scheme", "http"}};
constexpr HttpHeaders::Field kSecureHead[] = {{":method", "POST"}, {":scheme", "https"}};
constexpr HttpHeaders::Field kCallDefinition[] = {{"te", "trailers"},
                                                  {"content-type", kGrpcMediaType},
                                                  {kGrpcAcceptEncoding, kGrpcReadableEncodings}};

// Collects one response, whatever the kind of call.
class Response : public Http2Stream {
 public:
  Response(ClientConnection& connection, Http2Session& session, const Attempt& attempt)
      : connection_(connection),
        session_(session),
        call_id_(attempt.id),
        deadline_(attempt.request.deadline) {}

  uint64_t call_id() const { return call_id_; }
  // Once a record has been given out.
  CompressionAlgorithm encoding() const { return encoding_; }

 protected:
  // A failure ends the call.
  virtual Status OnRecord(NoncontiguousBuffer record) = 0;
  // Called once.
  virtual void OnOutcome(Status status, bool never_ran,
                         std::unique_ptr<ResponseMetadata> metadata) = 0;

  ClientConnection& connection() const { return connection_; }

 private:
  void OnLeaving(Http2Fields* head) final {
    if (deadline_ == kNever) return;
    const Duration left = std::max(deadline_ - ReadSteadyClock(), Duration(1));
    head->Insert(kGrpcTimeout, FormatGrpcTimeout(left));
  }

  void OnField(std::string_view name, std::string_view value) final {
    if (done_ || verdict_.Note(name, value) || name == kGrpcAcceptEncoding) return;
    if (name != kGrpcEncoding) {
      if (!metadata_) metadata_ = std::make_unique<ResponseMetadata>();
      (has_head_ ? metadata_->trailers : metadata_->headers).Append(name, value);
    } else if (const auto encoding = ParseGrpcEncoding(value); !encoding) {
      GiveUp(Status(
          rpc::STATUS_NOT_SUPPORTED,
          fmt::format("the response's grpc-encoding is not one of {}", kGrpcReadableEncodings)));
    } else if (!has_head_) {
      encoding_ = *encoding;
    }
  }

  void OnFieldsEnd(bool too_large) final {
    if (too_large) {
      GiveUp(Status(rpc::STATUS_RESOURCE_EXHAUSTED,
                    fmt::format("the response's header fields exceed {} bytes",
                                Http2Session::kMaxFieldBytes)));
    }
    if (verdict_.is_interim()) {
      metadata_.reset();
    } else {
      has_trailers_ = std::exchange(has_head_, true);
    }
  }

  void OnData(NoncontiguousBuffer data) final {
    if (done_) return;
    if (!verdict_.is_grpc()) return GiveUp(verdict_.ToStatus());
    AppendCompactly(std::move(data), &body_);
    while (true) {
      size_t size = 0;
      Status fault = MeasureGrpcRecord(body_, connection_.options().max_reply_bytes, &size);
      if (fault.code() == rpc::STATUS_RESOURCE_EXHAUSTED) {
        fault = Status(fault.code(), fault.message() + " (RpcChannel::Options::max_reply_bytes)");
      }
      if (size != 0) fault = OnRecord(body_.Cut(size));
      if (!fault.ok()) return GiveUp(std::move(fault));
      if (size == 0) return;
    }
  }

  void OnEnd() final {
    if (metadata_ && !has_trailers_) std::swap(metadata_->headers, metadata_->trailers);
    Status status = verdict_.ToStatus();
    if (status.ok() && !body_.Empty())
      status = Status(rpc::STATUS_MALFORMED_DATA, "the response ends inside a message");
    End(std::move(status), verdict_.never_started());
  }

  void OnClosed(Http2Error error) final {
    if (done_) return;
    // That is also how a stream ends that lies beyond a GOAWAY, or was never sent.
    if (error == Http2Error::kRefusedStream && !has_head_) {
      return connection_.TurnAway(call_id_, StatusOfReset(error));
    }
    End(StatusOfReset(error), /*never_ran=*/false);
  }

  void GiveUp(Status why) {
    if (!done_) session_.Reset(*this, Http2Error::kCancel);
    End(std::move(why), /*never_ran=*/false);
  }

  void End(Status status, bool never_ran) {
    if (std::exchange(done_, true)) return;
    body_.Clear();
    // That is how a server says that the deadline has passed.
    if (status.code() == rpc::STATUS_CANCELLED && ReadSteadyClock() >= deadline_) {
      status = Status(rpc::STATUS_TIMEOUT, "the server gave the call up at its deadline");
    }
    OnOutcome(std::move(status), never_ran, std::move(metadata_));
  }

  ClientConnection& connection_;
  Http2Session& session_;
  const uint64_t call_id_;
  const SteadyTime deadline_;
  bool has_head_ = false;
  bool has_trailers_ = false;
  bool done_ = false;
  CompressionAlgorithm encoding_ = kUncompressed;
  GrpcVerdict verdict_;
  std::unique_ptr<ResponseMetadata> metadata_;
  NoncontiguousBuffer body_;
};

class UnaryResponse final : public Response {
 public:
  using Response::Response;

  static void* operator new(size_t bytes);
  static void operator delete(void* memory);

 private:
  static Status NotOneMessage() {
    return Status(rpc::STATUS_MALFORMED_DATA, "the server did not send exactly one reply");
  }

  Status OnRecord(NoncontiguousBuffer record) override {
    if (!record_.Empty()) return NotOneMessage();
    record_ = std::move(record);
    return {};
  }

  void OnOutcome(Status status, bool never_ran,
                 std::unique_ptr<ResponseMetadata> metadata) override {
    Attempt* attempt = connection().Claim(call_id());
    if (!attempt) return;
    if (status.ok())
      status = record_.Empty() ? NotOneMessage()
                               : OpenGrpcRecord(encoding(), &record_, &attempt->packing);
    if (status.ok()) attempt->response = std::move(record_);
    attempt->never_ran = never_ran && !status.ok();
    attempt->status = std::move(status);
    attempt->response_metadata = std::move(metadata);
    attempt->done.Wake();
  }

  NoncontiguousBuffer record_;
};

using ResponseCache = ThreadCache<sizeof(UnaryResponse), Http2Session::kMaxStreams>;
void* UnaryResponse::operator new(size_t /*bytes*/) { return ResponseCache::Allocate(); }
void UnaryResponse::operator delete(void* memory) { ResponseCache::Free(memory); }

// Its stream is given whole records. It holds no reference to that, which holds the connection.
class StreamingResponse final : public Response {
 public:
  StreamingResponse(ClientConnection& connection, Http2Session& session, const Attempt& attempt)
      : Response(connection, session, attempt), stream_(connection.streams().Find(attempt.id)) {}

 private:
  Status OnRecord(NoncontiguousBuffer record) override {
    if (const auto stream = stream_.lock()) stream->Deliver(std::move(record));
    return {};
  }

  void OnOutcome(Status status, bool never_ran,
                 std::unique_ptr<ResponseMetadata> metadata) override {
    if (const auto stream = stream_.lock())
      stream->End(std::move(status), never_ran, std::move(metadata));
  }

  bool WantsData() override {
    const auto stream = stream_.lock();
    return !stream || !stream->full();
  }

  void OnRoom() override {
    if (const auto stream = stream_.lock()) stream->OnRoom();
  }

  const std::weak_ptr<Stream> stream_;
};

class GrpcStreamCodec final : public StreamCodec {
 public:
  GrpcStreamCodec(ClientConnection& connection, Http2Session& session, const Attempt& attempt,
                  Http2Fields head)
      : connection_(connection),
        session_(session),
        response_(MakeRef<StreamingResponse>(connection, session, attempt)),
        gzip_(attempt.request.compression != kUncompressed) {
    Http2Output output;
    output.head = std::move(head);
    session_.Send(*response_, std::move(output));
  }

  void Send(const Payload* message, bool last) override {
    Http2Output output;
    output.last = last;
    if (message) output.data = PackGrpcRecord(*message, gzip_);
    session_.Send(*response_, std::move(output));
  }

  bool HasRoom() override { return response_->HasRoom() && connection_.HasRoomForStream(); }
  void OnConsumed(size_t /*bytes*/) override { session_.ResumeReceiving(*response_); }
  void Cancel() override { session_.Reset(*response_, Http2Error::kCancel); }

  Status Unwrap(NoncontiguousBuffer* message) override {
    return UnwrapGrpcRecord(response_->encoding(), connection_.options().max_reply_bytes, message);
  }

 private:
  ClientConnection& connection_;
  Http2Session& session_;
  const RefPtr<StreamingResponse> response_;
  const bool gzip_;
};

class GrpcClientCodec final : public ClientCodec, private Http2Session {
 public:
  explicit GrpcClientCodec(ClientConnection& connection)
      : Http2Session(connection, Role::kClient),
        connection_(connection),
        limits_(*connection.options().server_limits),
        capacity_(limits_.calls_per_connection) {
    connection.SetCapacity(capacity_);
    connection.SetCodecAlarm(TimeAfter(keepalive_time()));
  }

  Status Send(const Attempt& attempt) override {
    Http2Output output;
    if (Status fault = WriteHead(attempt, &output.head); !fault.ok()) return fault;
    output.data = MakeGrpcRecord(attempt.request_as<MethodRequest>().body,
                                 attempt.request.compression != kUncompressed);
    output.last = true;
    Http2Session::Send(*MakeRef<UnaryResponse>(connection_, session(), attempt), std::move(output));
    return {};
  }

  Expected<std::unique_ptr<StreamCodec>, Status> OpenStream(const Attempt& attempt) override {
    Http2Fields head;
    if (Status fault = WriteHead(attempt, &head); !fault.ok()) return fault;
    return std::unique_ptr<StreamCodec>(
        new GrpcStreamCodec(connection_, session(), attempt, std::move(head)));
  }

  Status Decode(NoncontiguousBuffer& input) override { return Receive(input); }
  size_t parked_bytes() const override { return unsent_bytes(); }

  void SendCancel(uint64_t id) override {
    lock_.lock();
    cancelled_.push_back(id);
    lock_.unlock();
    Wake();
  }

  // Or its stream would count against the server's limit until the handler returns.
  void OnTimedOut(uint64_t id) override { SendCancel(id); }

  void OnAlarm() override { keepalive_is_due_ = true; }
  void OnEndOfInput() override {
    if (!complaint_.empty()) connection_.Close(Status(ECONNRESET, complaint_));
  }
  void OnClosed() override {
    RefuseBeyond(0);
    std::vector<uint64_t> sent;
    for (const RefPtr<Http2Stream>& stream : streams()) {
      sent.push_back(static_cast<Response&>(*stream).call_id());
    }
    connection_.NoteSentCalls(std::move(sent));
  }

  // One search for all the cancellations of a turn, so that calls need no index.
  void EndTurn() override {
    lock_.lock();
    std::vector<uint64_t> ids = std::exchange(cancelled_, {});
    lock_.unlock();
    if (!ids.empty()) {
      TakeRequests();  // So that one which has not left yet never does.
      std::ranges::sort(ids);
      for (const RefPtr<Http2Stream>& stream : streams()) {
        if (std::ranges::binary_search(ids, static_cast<Response&>(*stream).call_id()))
          Reset(*stream, Http2Error::kCancel);
      }
    }
    if (has_new_settings_) AdoptLimit();
    if (keepalive_is_due_) KeepAlive();
    Flush();
    if (finished()) connection_.Retire();
  }

 private:
  Http2Session& session() { return *this; }
  void OnSettings() override { has_new_settings_ = true; }

  // Calls that were let in on a higher guess go to other connections, which know better. Here they
  // might wait behind calls that hang.
  void AdoptLimit() {
    has_new_settings_ = false;
    const size_t guess = std::exchange(capacity_, std::max<size_t>(max_streams(), 1));
    limits_.calls_per_connection = capacity_;
    connection_.SetCapacity(capacity_);
    if (capacity_ < guess) RefuseBeyond(capacity_);
  }

  void OnGoAway(Http2Error error, std::string_view text) override {
    if (error == Http2Error::kEnhanceYourCalm && text == "too_many_pings") PingLessOften();
    if (error != Http2Error::kNone) {
      complaint_ = fmt::format("the server closed it with {} {}", NameOf(error),
                               PercentEncode(Truncate(text, kMaxGoAwayTextBytes)));
    }
    connection_.Retire();
  }

  // Each further offence would cost the calls of a connection, so doubling alone is too slow.
  void PingLessOften() {
    const Duration time = std::max(2 * pinged_after_, kUsualTimeBetweenPings);
    if (time <= keepalive_time()) return;
    limits_.time_between_pings = time;
    FLARE_LOG_WARNING("{} finds our pings too many, and now gets one in {} s (keepalive_time)",
                      connection_.peer(), time / std::chrono::seconds(1));
  }

  Duration keepalive_time() const {
    return std::max(connection_.options().keepalive_time, limits_.time_between_pings.load());
  }

  // Any input counts as the answer to a ping. Servers punish one that comes without a call, so then
  // it stays due.
  void KeepAlive() {
    const Duration timeout = connection_.options().keepalive_timeout;
    const SteadyTime now = ReadSteadyClock();
    if (connection_.received_at() != heard_before_ping_) give_up_at_ = kNever;
    if (now >= give_up_at_) {
      return connection_.Close(
          Status(ETIMEDOUT, fmt::format("a ping was not answered within {} ms (keepalive_timeout)",
                                        timeout / std::chrono::milliseconds(1))));
    }
    const Duration period = keepalive_time();
    SteadyTime next = TimeAfter(period, connection_.received_at());
    if (now >= next) {
      if (give_up_at_ == kNever) {
        TakeRequests();
        if (streams().empty()) return;
        Flush();  // Or the ping would overtake the call.
        Ping();
        pinged_after_ = period;
        heard_before_ping_ = connection_.received_at();
        give_up_at_ = TimeAfter(timeout, now);
      }
      next = TimeAfter(period, now);
    }
    keepalive_is_due_ = false;
    connection_.SetCodecAlarm(std::min(next, give_up_at_));
  }

  static Status CheckRequest(const ClientRequest& request) {
    if (!request.attachment->Empty())
      return Status(rpc::STATUS_NOT_SUPPORTED, "grpc:// carries no attachment");
    if (request.compression != kUncompressed &&
        request.compression != rpc::COMPRESSION_ALGORITHM_GZIP) {
      return Status(rpc::STATUS_NOT_SUPPORTED,
                    fmt::format("grpc:// has gzip, and not {}", NameOf(request.compression)));
    }
    return {};
  }

  Status WriteHead(const Attempt& attempt, Http2Fields* head) const {
    const ClientRequest& request = attempt.request;
    if (Status fault = CheckRequest(request); !fault.ok()) return fault;
    const std::string_view name = request.name;
    fmt::memory_buffer path;
    path.push_back('/');
    path.append(name.data(), name.data() + name.size());
    path[1 + name.rfind('.')] = '/';
    *head = Http2Fields(connection_.tls() ? kSecureHead : kPlainHead);
    head->Add(":path", {path.data(), path.size()});
    head->Add(":authority", attempt.host);
    head->AddConstant(kCallDefinition);
    if (request.compression != kUncompressed) head->Add(kGrpcEncoding, "gzip");
    head->Add(*request.metadata);
    return {};
  }

  ClientConnection& connection_;
  ServerLimits& limits_;
  SpinLock lock_;
  std::vector<uint64_t> cancelled_;

  // The strand's.
  size_t capacity_;
  bool has_new_settings_ = false;
  bool keepalive_is_due_ = false;
  Duration pinged_after_{};  // How long a silence the last ping followed.
  SteadyTime heard_before_ping_;
  SteadyTime give_up_at_ = kNever;  // While a ping is not answered.
  std::string complaint_;           // From a GOAWAY.
};

}  // namespace

std::unique_ptr<ClientCodec> NewGrpcClientCodec(ClientConnection& connection) {
  return std::make_unique<GrpcClientCodec>(connection);
}

}  // namespace flare::internal
