#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/internal/server/streaming_call.h"
#include "flare/rpc/protocol/internal/flare/codec.h"
#include "flare/rpc/protocol/internal/flare/frame.h"

namespace flare::internal {
namespace {

class FlareCall final : public ServerCall {
 public:
  FlareCall(ServerConnection& connection, const FlareMeta& meta)
      : ServerCall(connection), id_(meta.id), announces_(meta.extensions != 0) {
    SetMethod(meta.method);
    SetTimeout(meta.timeout_ms);
    if (!meta.metadata.empty()) ReadRequestMetadata(kFlareMetadataEntry, meta.metadata, *this);
    compression().acceptable = meta.acceptable_compressions;
    if (meta.compression == 0) return;
    if (const auto packing = meta.packing()) {
      compression().request = *packing;
    } else {
      Fail(Status(rpc::STATUS_NOT_SUPPORTED, "the request has the unknown compression algorithm " +
                                                 std::to_string(meta.compression)));
    }
  }

 private:
  uint64_t id_on_wire() const override { return id_; }

  void WriteReply(const Payload& response) override {
    if (!response_metadata()) [[likely]]
      return Write(response, {});
    const auto written = WriteResponseMetadata(kFlareMetadataEntry, &response_metadata()->headers,
                                               &response_metadata()->trailers, status());
    if (!written) Fail(written.error());
    Write(response, written ? *written : std::string_view());
  }

  void Write(const Payload& response, std::string_view metadata) {
    if (controller().GetResponseAttachment().ByteSize() > UINT32_MAX) {
      Fail(Status(rpc::STATUS_SERIALIZE_RESPONSE, "the attachment exceeds 4 GiB"));
    }
    FlareMeta meta;
    meta.kind = FlareMeta::Kind::kResponse;
    meta.id = id_;
    meta.metadata = metadata;
    if (announces_) meta.extensions = FlareMeta::kOurExtensions;
    if (status().ok()) {
      SendFlareFrame(connection(), meta, compression().reply, response,
                     controller().GetResponseAttachment());
      return;
    }
    meta.status = status().code();
    meta.description = status().message();
    meta.never_started = never_started();
    connection().Write(FlareHead(meta, 0, 0).bytes());
  }

  const uint64_t id_;
  const bool announces_;  // The request announced extensions, so its reply does.
};
static_assert(sizeof(FlareCall) <= ServerCall::kMaxPooledBytes);

class FlareServerCodec final : public ServerCodec {
 public:
  explicit FlareServerCodec(ServerConnection& connection) : connection_(connection) {}

  Status Decode(NoncontiguousBuffer& input) override {
    const size_t max_bytes = connection_.server().options().maximum_packet_size;
    FlareFrameReader frames(input, max_bytes, &bytes_to_skip_);
    while (frames.Next()) {
      const FlareMeta& meta = frames.meta();
      if (meta.kind != FlareMeta::Kind::kRequest) {
        if (meta.cancel) {
          CancelCall(meta.id);
          frames.Take(nullptr, nullptr);
          continue;
        }
        return Status(rpc::STATUS_MALFORMED_DATA, "a frame is not a request");
      }
      if (meta.extensions != 0) NoteExtensions(meta.extensions);
      if (meta.method_type == FlareMeta::kStream || meta.opens != 0) {
        ReceiveStreamRequest(frames, connection_);
        continue;
      }
      auto call = std::make_unique<FlareCall>(connection_, meta);
      if (frames.oversized()) call->Fail(OversizedFrame(*frames.oversized(), max_bytes));
      frames.Take(&call->request(), &call->request_attachment());
      connection_.Dispatch(std::move(call));
    }
    return frames.error();
  }

  bool SendGoAway() override {
    if (!(peer_extensions_ & FlareMeta::kGoAway)) return false;
    FlareMeta meta;
    meta.go_away = true;
    connection_.Write(FlareHead(meta, 0, 0).bytes());
    return true;
  }

 private:
  // A client that can cancel is told at once that it may, as its first call may be the one.
  void NoteExtensions(uint64_t extensions) {
    const bool can_cancel_now = extensions & ~peer_extensions_ & FlareMeta::kCancel;
    peer_extensions_ |= extensions;
    if (!can_cancel_now) return;
    FlareMeta meta;
    meta.extensions = FlareMeta::kOurExtensions;
    connection_.Write(FlareHead(meta, 0, 0).bytes());
  }

  void CancelCall(uint64_t id) {
    connection_.NoteProgress();
    connection_.calls().ForEachWithId(id, [](ServerCall& call) {
      if (call.AsStreaming() || call.replied()) return;
      call.Cancel(ServerCall::Cancellation::kCallerGone);
    });
  }

  ServerConnection& connection_;
  uint64_t peer_extensions_ = 0;
  uint64_t bytes_to_skip_ = 0;
};

}  // namespace

Protocol::Match DetectFlare(std::string_view prefix) {
  return MatchMagic(prefix, FlareFormat::kMagic);
}

std::unique_ptr<ServerCodec> NewFlareServerCodec(ServerConnection& connection) {
  return std::make_unique<FlareServerCodec>(connection);
}

}  // namespace flare::internal
