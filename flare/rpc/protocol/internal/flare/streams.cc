#include <string>
#include <utility>

#include "flare/rpc/internal/client/client_stream.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/internal/server/streaming_call.h"
#include "flare/rpc/protocol/internal/flare/codec.h"

namespace flare::internal {
namespace {

// A client that listens before it has sent anything cannot know yet whether its server is ours. So
// it opens the stream in a frame that any other takes for a unary call of a method which it lacks.
constexpr uint64_t kOpenerId = UINT64_MAX - 1;
constexpr std::string_view kOpenerMethod = "flare.Streams.Open";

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
  FlareStreamingCall(ServerConnection& connection, const FlareMeta& meta, uint64_t id,
                     std::string_view method)
      : StreamingCall(connection), sender_(connection, FlareMeta::Kind::kResponse, id) {
    SetMethod(method);
    // Tencent's client, which announces nothing, writes the default of its unary calls here.
    if (meta.extensions != 0) SetTimeout(meta.timeout_ms);
    ReadRequestMetadata(kFlareMetadataEntry, meta.metadata, *this);
    Open(id);
  }

 private:
  void Send(const Payload* message, bool /*last*/) override {
    const auto metadata = WriteMetadata(/*last=*/false);
    if (!metadata) return stream()->Abort(metadata.error());
    FlareMeta meta;
    meta.metadata = *metadata;
    sender_.Send(meta, message, /*last=*/false);
  }

  void WriteEnd(const Payload* message) override {
    const auto metadata = WriteMetadata(/*last=*/true);
    FlareMeta meta;
    metadata ? void(meta.metadata = *metadata) : Fail(metadata.error());
    meta.status = status().code();
    meta.description = status().message();
    meta.never_started = never_started();
    sender_.Send(meta, status().ok() ? message : nullptr, /*last=*/true);
  }

  // The first frame has the headers, and the last the trailers.
  Expected<std::string, Status> WriteMetadata(bool last) const {
    const ResponseMetadata* metadata = last || !sender_.has_sent() ? response_metadata() : nullptr;
    if (!metadata) return std::string();
    return WriteResponseMetadata(kFlareMetadataEntry,
                                 sender_.has_sent() ? nullptr : &metadata->headers,
                                 last ? &metadata->trailers : nullptr, last ? status() : Status());
  }

  FrameSender sender_;
};

class FlareStreamCodec final : public SoleStreamCodec {
 public:
  FlareStreamCodec(ClientConnection& connection, const Attempt& attempt)
      : SoleStreamCodec(connection),
        sender_(connection, FlareMeta::Kind::kRequest, attempt.id),
        id_(attempt.id),
        request_(attempt.request),
        metadata_(WriteFlareMetadata(*request_.metadata)) {}

  void Send(const Payload* message, bool last) override {
    FlareMeta meta;
    if (!sender_.has_sent()) {
      timeout_ms_ = TimeoutMs();
      meta.metadata = metadata_;
      meta.extensions = FlareMeta::kGoAway;
      const SpinGuard guard(lock_);
      if (std::exchange(begun_, true)) meta.opens = id_;
    }
    meta.method = request_.name;
    meta.timeout_ms = timeout_ms_;
    sender_.Send(meta, message, last);
  }

  void OnListening() override {
    FlareMeta meta;
    meta.kind = FlareMeta::Kind::kRequest;
    meta.id = kOpenerId;
    meta.method = kOpenerMethod;
    meta.opens = id_;
    meta.stream_method = request_.name;
    meta.timeout_ms = TimeoutMs();
    meta.metadata = metadata_;
    meta.extensions = FlareMeta::kGoAway;
    const SpinGuard guard(lock_);  // So that the first frame cannot overtake it.
    if (!std::exchange(begun_, true)) connection().Write(FlareHead(meta, 0, 0).bytes());
  }

 private:
  uint32_t TimeoutMs() const { return MillisecondsLeft(request_.deadline, ReadSteadyClock()); }

  FrameSender sender_;
  const uint64_t id_;
  const ClientRequest& request_;
  const std::string metadata_;
  uint32_t timeout_ms_ = 0;
  SpinLock lock_;
  bool begun_ = false;  // By the reader or by the writer.
};

}  // namespace

void ReceiveStreamRequest(FlareFrameReader& frames, ServerConnection& connection) {
  const FlareMeta& meta = frames.meta();
  connection.NoteProgress();
  if (meta.method_type != FlareMeta::kStream) {
    auto opened =
        std::make_unique<FlareStreamingCall>(connection, meta, meta.opens, meta.stream_method);
    frames.Take(nullptr, nullptr);
    return connection.Dispatch(std::move(opened));
  }
  const bool last = meta.flags & FlareMeta::kLast;
  std::unique_ptr<FlareStreamingCall> call;
  if ((meta.flags & FlareMeta::kFirst) && meta.opens == 0) {
    call = std::make_unique<FlareStreamingCall>(connection, meta, meta.id, meta.method);
  }
  // Null if its call has ended.
  const std::shared_ptr<Stream> stream = call ? call->stream() : connection.streams().Find(meta.id);
  if (stream && frames.oversized()) {
    Status why =
        OversizedFrame(*frames.oversized(), connection.server().options().maximum_packet_size);
    if (call) call->Fail(why);
    stream->Abort(std::move(why));
  }
  TakeMessage(frames, connection.streams(), stream);
  if (stream && last) stream->EndInput();
  if (call) connection.Dispatch(std::move(call));
}

void ReceiveStreamReply(FlareFrameReader& frames, ClientConnection& connection) {
  const FlareMeta& meta = frames.meta();
  const std::shared_ptr<Stream> stream = connection.streams().Find(meta.id);
  if (!stream) return frames.Take(nullptr, nullptr);
  std::unique_ptr<ResponseMetadata> metadata;
  Status status(meta.status, std::string(meta.description));
  Status fault = frames.oversized()
                     ? OversizedReply(*frames.oversized(), connection.options().max_reply_bytes)
                     : ReadResponseMetadata(kFlareMetadataEntry, meta.metadata, &metadata, &status);
  if (!fault.ok()) {
    frames.Take(nullptr, nullptr);
    connection.Retire();  // The stream has it to itself, and closing it tells the server.
    stream->End(fault);
    return connection.Abort(std::move(fault));
  }
  const bool last = (meta.flags & FlareMeta::kLast) || !status.ok();
  const bool never_started = meta.never_started;
  TakeMessage(frames, connection.streams(), status.ok() ? stream : nullptr);
  if (last) {
    stream->End(std::move(status), never_started, std::move(metadata));
  } else if (metadata) {
    stream->KeepMetadata(std::move(metadata));
  }
}

std::unique_ptr<StreamCodec> NewFlareStreamCodec(ClientConnection& connection,
                                                 const Attempt& attempt) {
  return std::make_unique<FlareStreamCodec>(connection, attempt);
}

}  // namespace flare::internal
