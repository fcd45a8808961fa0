#include <string>
#include <utility>

#include "flare/rpc/internal/client/client_stream.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/streaming_call.h"
#include "flare/rpc/protocol/internal/flare/codec.h"

namespace flare::internal {
namespace {

// Sends the frames of one direction.
class FrameSender {
 public:
  FrameSender(Connection& connection, FlareMeta::Kind kind, uint64_t id)
      : connection_(connection), kind_(kind), id_(id) {}

  bool has_sent() const { return has_sent_; }

  void Send(FlareMeta& meta, const Payload* message, bool last) {
    meta.kind = kind_;
    meta.id = id_;
    meta.method_type = FlareMeta::kStream;
    if (!std::exchange(has_sent_, true)) meta.flags |= FlareMeta::kFirst;
    if (last) meta.flags |= FlareMeta::kLast;
    if (!message) meta.flags |= FlareMeta::kNoMessage;
    const FlareHead head(meta, message ? message->size() : 0, 0);
    message ? SendFrame(connection_, head.bytes(), *message) : connection_.Write(head.bytes());
  }

 private:
  Connection& connection_;
  const FlareMeta::Kind kind_;
  const uint64_t id_;
  bool has_sent_ = false;
};

// Removes the frame, and gives its message, if it has one, to `stream`, if there is one.
void TakeMessage(FlareFrameReader& frames, StreamSet& streams,
                 const std::shared_ptr<Stream>& stream) {
  const bool wanted = stream && !(frames.meta().flags & FlareMeta::kNoMessage);
  const bool compressed = frames.meta().compression > kUncompressed;
  NoncontiguousBuffer message;
  frames.Take(wanted ? &message : nullptr, nullptr);
  if (!wanted) return;
  if (compressed) {
    return stream->Abort(Status(rpc::STATUS_NOT_SUPPORTED, "a stream's message is compressed"));
  }
  streams.Deliver(stream, std::move(message));
}

class FlareStreamingCall final : public StreamingCall {
 public:
  FlareStreamingCall(ServerConnection& connection, const FlareMeta& meta)
      : StreamingCall(connection), sender_(connection, FlareMeta::Kind::kResponse, meta.id) {
    SetMethod(meta.method);
    SetTimeout(meta.timeout_ms);
    if (Status read = ReadFlareMetadata(meta.metadata, &metadata()); !read.ok()) {
      Fail(std::move(read));
    }
    Open(meta.id);
  }

 private:
  void Send(const Payload* message, bool /*last*/) override {
    FlareMeta meta;
    sender_.Send(meta, message, /*last=*/false);
  }

  void WriteEnd(const Payload* message) override {
    FlareMeta meta;
    meta.status = status().code();
    meta.description = status().message();
    meta.never_started = never_started();
    sender_.Send(meta, message, /*last=*/true);
  }

  FrameSender sender_;
};

class FlareStreamCodec final : public SoleStreamCodec {
 public:
  FlareStreamCodec(ClientConnection& connection, const Attempt& attempt)
      : SoleStreamCodec(connection),
        sender_(connection, FlareMeta::Kind::kRequest, attempt.id),
        request_(attempt.request),
        metadata_(WriteFlareMetadata(*request_.metadata)) {}

  void Send(const Payload* message, bool last) override {
    FlareMeta meta;
    if (!sender_.has_sent()) {
      timeout_ms_ = MillisecondsLeft(request_.deadline, ReadSteadyClock());
      meta.metadata = metadata_;
      meta.extensions = FlareMeta::kGoAway;
    }
    meta.method = request_.name;
    meta.timeout_ms = timeout_ms_;
    sender_.Send(meta, message, last);
  }

 private:
  FrameSender sender_;
  const ClientRequest& request_;
  const std::string metadata_;
  uint32_t timeout_ms_ = 0;
};

}  // namespace

void ReceiveStreamRequest(FlareFrameReader& frames, ServerConnection& connection) {
  const FlareMeta& meta = frames.meta();
  const bool last = meta.flags & FlareMeta::kLast;
  connection.NoteProgress();
  std::unique_ptr<FlareStreamingCall> call;
  if (meta.flags & FlareMeta::kFirst) call = std::make_unique<FlareStreamingCall>(connection, meta);
  // Null if its call has ended.
  const std::shared_ptr<Stream> stream = call ? call->stream() : connection.streams().Find(meta.id);
  TakeMessage(frames, connection.streams(), stream);
  if (stream && last) stream->EndInput();
  if (call) connection.Dispatch(std::move(call));
}

void FailStreamRequest(const FlareMeta& meta, const Status& why, ServerConnection& connection) {
  if (meta.flags & FlareMeta::kFirst) {
    auto call = std::make_unique<FlareStreamingCall>(connection, meta);
    call->Fail(why);
    connection.Dispatch(std::move(call));
  } else if (const std::shared_ptr<Stream> stream = connection.streams().Find(meta.id)) {
    stream->Abort(why);
  }
}

void ReceiveStreamReply(FlareFrameReader& frames, ClientConnection& connection) {
  const FlareMeta& meta = frames.meta();
  const std::shared_ptr<Stream> stream = connection.streams().Find(meta.id);
  Status status(meta.status, std::string(meta.description));
  const bool last = (meta.flags & FlareMeta::kLast) || !status.ok();
  const bool never_started = meta.never_started;
  TakeMessage(frames, connection.streams(), status.ok() ? stream : nullptr);
  if (stream && last) stream->End(std::move(status), never_started);
}

std::unique_ptr<StreamCodec> NewFlareStreamCodec(ClientConnection& connection,
                                                 const Attempt& attempt) {
  return std::make_unique<FlareStreamCodec>(connection, attempt);
}

}  // namespace flare::internal
