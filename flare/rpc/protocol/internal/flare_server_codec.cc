#include "flare/rpc/internal/server_call.h"
#include "flare/rpc/internal/server_connection.h"
#include "flare/rpc/internal/server_core.h"
#include "flare/rpc/protocol/internal/flare_codec.h"
#include "flare/rpc/protocol/internal/flare_frame.h"

namespace flare::internal {
namespace {

class FlareCall final : public ServerCall {
 public:
  FlareCall(ServerConnection& connection, const FlareMeta& meta)
      : ServerCall(connection),
        id_(meta.id),
        streams_(meta.method_type == FlareMeta::kStream),
        announces_(meta.extensions != 0) {
    SetMethod(meta.method);
    SetTimeout(meta.timeout_ms);
    if (streams_) {
      Fail(Status(rpc::STATUS_NOT_SUPPORTED, "this server does not stream"));
    } else if (meta.compression > FlareMeta::kUncompressed) {
      Fail(Status(rpc::STATUS_NOT_SUPPORTED, "this server does not decompress"));
    }
  }

 private:
  void WriteReply(const Payload& response) override {
    if (controller().GetResponseAttachment().ByteSize() > UINT32_MAX) {
      Fail(Status(rpc::STATUS_SERIALIZE_RESPONSE, "the attachment exceeds 4 GiB"));
    }
    FlareMeta meta;
    meta.kind = FlareMeta::Kind::kResponse;
    meta.id = id_;
    if (announces_) meta.extensions = FlareMeta::kOurExtensions;
    if (status().ok()) {
      const NoncontiguousBuffer& attachment = controller().GetResponseAttachment();
      const FlareHead head(meta, response.size(), attachment.ByteSize());
      SendFrame(connection(), head.bytes(), response, attachment);
      return;
    }
    meta.status = status().code();
    meta.description = status().message();
    meta.never_started = never_started();
    if (streams_) {
      meta.method_type = FlareMeta::kStream;
      meta.flags = FlareMeta::kFirst | FlareMeta::kLast | FlareMeta::kNoMessage;
    }
    connection().Write(FlareHead(meta, 0, 0).bytes());
  }

  const uint64_t id_;
  const bool streams_;
  const bool announces_;  // The request announced extensions, so its reply does.
};

class FlareServerCodec final : public ServerCodec {
 public:
  explicit FlareServerCodec(ServerConnection& connection) : connection_(connection) {}

  Status Decode(NoncontiguousBuffer& input) override {
    FlareFrameReader frames(input, connection_.server().options().maximum_packet_size);
    while (frames.Next()) {
      const FlareMeta& meta = frames.meta();
      if (meta.kind != FlareMeta::Kind::kRequest) {
        return Status(rpc::STATUS_MALFORMED_DATA, "a frame is not a request");
      }
      peer_extensions_ |= meta.extensions;
      if (meta.method_type == FlareMeta::kStream && !(meta.flags & FlareMeta::kFirst)) {
        frames.Take(nullptr, nullptr);  // Its call has ended.
        continue;
      }
      auto call = std::make_unique<FlareCall>(connection_, meta);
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
  ServerConnection& connection_;
  uint64_t peer_extensions_ = 0;
};

}  // namespace

Protocol::Match DetectFlare(std::string_view prefix) { return MatchMagic(prefix, kFlareMagic); }

std::unique_ptr<ServerCodec> NewFlareServerCodec(ServerConnection& connection) {
  return std::make_unique<FlareServerCodec>(connection);
}

}  // namespace flare::internal
