#include "flare/rpc/internal/server/streaming_call.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "flare/fiber/this_fiber.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

// As many as HTTP/2 advertises. Our own client opens one at a time on a flare:// connection.
// One that was cancelled does not count, though its handler may go on.
constexpr size_t kMaxStreamsPerConnection = 1024;
// Calls give their bytes back without waking anybody, which keeps that cheap.
constexpr std::chrono::milliseconds kRoomCheckInterval{20};

}  // namespace

class StreamingCall::ServerStream final : public Stream {
 public:
  explicit ServerStream(StreamingCall& call) : Stream(Side::kServer), call_(call) {}

  using Stream::Connect;
  void NoteInterceptors() { intercepted_ = true; }

 private:
  // A message is charged for until the handler asks for the next.
  bool Read(google::protobuf::Message* message) override {
    call_.DropParsed();
    return Stream::Read(message) && (!intercepted_ || Accept(call_.InterceptRequest(*message)));
  }
  // The last message is the call's response, which Reply shows to the interceptors.
  bool Write(const google::protobuf::Message* message, bool last, bool compressible) override {
    if (intercepted_ && !last && !ended() && !Accept(call_.InterceptResponse(*message))) {
      return false;
    }
    return Stream::Write(message, last, compressible);
  }
  bool Accept(const Status& verdict) {
    if (!verdict.ok()) Reject(verdict);
    return verdict.ok();
  }

  Status MakeRoom(const NoncontiguousBuffer& bytes,
                  const google::protobuf::Message& message) override {
    if (bytes.ByteSize() < kMinChargedBytes) return {};
    const auto size = call_.WeighParsed(bytes, message);
    if (!size) return size.error();
    Status refusal = call_.ChargeParsed(*size);
    if (refusal.code() != rpc::STATUS_OVERLOADED) return refusal;
    CountAsUnread(bytes.ByteSize());
    const SteadyTime until = EndOfPatience();
    while (refusal.code() == rpc::STATUS_OVERLOADED && !ended() && ReadSteadyClock() < until) {
      this_fiber::SleepFor(kRoomCheckInterval);
      refusal = call_.ChargeParsed(*size);
    }
    CountAsUnread(0);
    return refusal;
  }

  void CountAsUnread(size_t bytes) {
    set_unparsed_bytes(bytes);
    call_.connection().Poke();
  }

  // A stream that has started cannot be retried, so it waits for room, and its peer with it.
  SteadyTime EndOfPatience() {
    const auto timeout = call_.connection().server().options().request_read_timeout;
    return std::min(call_.controller().GetTimeout().value_or(kNever),
                    timeout.count() > 0 ? TimeAfter(timeout) : kNever);
  }

  bool SendLast(const google::protobuf::Message* message) override {
    if (ended()) return false;
    call_.set_response(message);
    call_.Reply(State::kAnswered);
    call_.set_response(nullptr);
    return !message || call_.status().ok();
  }

  void Transmit(const Payload* message, bool last) override {
    if (message && message->size() >= ServerConnection::kLargeBytes) {
      if (Status room = call_.connection().RoomForReply(message->size()); !room.ok()) {
        return Abort(std::move(room));
      }
    }
    Stream::Transmit(message, last);
  }

  StreamingCall& call_;
  bool intercepted_ = false;
};

StreamingCall::StreamingCall(ServerConnection& connection)
    : ServerCall(connection), stream_(std::make_shared<ServerStream>(*this)) {
  streams_ = true;
}

void StreamingCall::Open(uint64_t id) {
  static_cast<ServerStream&>(*stream_).Connect(
      this, encoding(), controller().GetTimeout().value_or(kNever), transcoder());
  if (!status().ok()) return;
  if (!method()->interceptors().empty()) static_cast<ServerStream&>(*stream_).NoteInterceptors();
  StreamSet& streams = connection().streams();
  if (method()->descriptor() && !method()->streams()) {
    Fail(Status(rpc::STATUS_MALFORMED_DATA,
                fmt::format("{} is a unary method, and this call streams", method()->name())));
  } else if (streams.size() >= kMaxStreamsPerConnection &&
             streams.RemoveAborted() >= kMaxStreamsPerConnection) {
    Fail(Status(rpc::STATUS_OVERLOADED,
                fmt::format("a connection carries at most {} streams", kMaxStreamsPerConnection)));
  } else if (streams.Add(id, stream_)) {
    id_ = id;
    listed_ = true;
  } else {
    Fail(Status(rpc::STATUS_MALFORMED_DATA, fmt::format("stream {} is open already", id)));
  }
}

bool StreamingCall::HasRoom() { return connection().HasRoom(); }

void StreamingCall::OnConsumed(size_t /*bytes*/) {
  if (!stream_->full()) connection().ResumeReading();
}

void StreamingCall::Settle() {
  // A handler that has overlooked a broken stream must not report success.
  if (status().ok()) Fail(stream_->status());
  if (status().ok() && !controller().GetResponseAttachment().Empty()) {
    Fail(Status(rpc::STATUS_NOT_SUPPORTED, "the response has an attachment; streams carry none"));
  }
  stream_->Abort(Status(rpc::STATUS_CANCELLED, "the call has been answered"));
  if (Status fault = CheckEnd(); status().ok()) Fail(std::move(fault));
}

void StreamingCall::WriteReply(const Payload& response) {
  if (listed_) connection().streams().Remove(id_);
  connection().ResumeReading();
  WriteEnd(status().ok() && has_response() ? &response : nullptr);
}

}  // namespace flare::internal
