#include <google/protobuf/descriptor.h>

#include <atomic>

#include "flare/rpc/internal/client_connection.h"
#include "flare/rpc/protocol/internal/flare_codec.h"
#include "flare/rpc/protocol/internal/flare_frame.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

class FlareClientCodec final : public ClientCodec {
 public:
  explicit FlareClientCodec(ClientConnection& connection) : connection_(connection) {}

  Status Send(const ClientCall& call) override {
    const ClientRequest& request = call.request;
    if (!request.method) return Status(rpc::STATUS_NOT_SUPPORTED, "flare:// carries no plain HTTP");
    if (request.attachment->ByteSize() > UINT32_MAX) {
      return Status(rpc::STATUS_SERIALIZE_REQUEST, "the attachment exceeds 4 GiB");
    }
    FlareMeta meta;
    meta.kind = FlareMeta::Kind::kRequest;
    meta.id = call.id;
    meta.method = request.method->full_name();
    meta.timeout_ms = call.TimeoutMs();
    const bool first = !announced_.load(std::memory_order_acquire);
    if (first) meta.extensions = FlareMeta::kOurExtensions;
    const FlareHead head(meta, request.body.size(), request.attachment->ByteSize());
    SendFrame(connection_, head.bytes(), request.body, *request.attachment);
    if (first) announced_.store(true, std::memory_order_release);
    return {};
  }

  Status Decode(NoncontiguousBuffer& input) override {
    FlareFrameReader frames(input, ClientConnection::kMaxReplyBytes);
    while (frames.Next()) {
      const FlareMeta& meta = frames.meta();
      if (meta.go_away) {
        connection_.Retire();
        frames.Take(nullptr, nullptr);
        continue;
      }
      if (meta.kind != FlareMeta::Kind::kResponse) {
        return Status(rpc::STATUS_MALFORMED_DATA, "a frame is not a reply");
      }
      ClientCall* call = connection_.Claim(meta.id);
      if (!call) {
        frames.Take(nullptr, nullptr);
        continue;
      }
      if (meta.status != 0) {
        call->status = Status(meta.status, std::string(meta.description));
        call->never_ran = meta.never_started;
      } else if (meta.compression > FlareMeta::kUncompressed) {
        call->status = Status(rpc::STATUS_NOT_SUPPORTED, "the reply is compressed");
      }
      frames.Take(&call->response, &call->attachment);
      call->done.Wake();
    }
    return frames.error();
  }

 private:
  ClientConnection& connection_;
  std::atomic<bool> announced_{false};  // Set once a request with our extensions is queued.
};

}  // namespace

std::unique_ptr<ClientCodec> NewFlareClientCodec(ClientConnection& connection) {
  return std::make_unique<FlareClientCodec>(connection);
}

}  // namespace flare::internal
