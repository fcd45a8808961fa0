#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/protocol/internal/flare/codec.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

class FlareClientCodec final : public ClientCodec {
 public:
  explicit FlareClientCodec(ClientConnection& connection) : connection_(connection) {}

  Status Send(const Attempt& attempt) override {
    const auto& request = attempt.request_as<MethodRequest>();
    if (request.attachment->ByteSize() > UINT32_MAX) {
      return Status(rpc::STATUS_SERIALIZE_REQUEST, "the attachment exceeds 4 GiB");
    }
    FlareMeta meta;
    meta.kind = FlareMeta::Kind::kRequest;
    meta.id = attempt.id;
    meta.method = request.name;
    meta.timeout_ms = attempt.TimeoutMs();
    std::string metadata;
    if (!request.metadata->empty())
      meta.metadata = metadata = WriteFlareMetadata(*request.metadata);
    const bool first = !announced_.load(std::memory_order_acquire);
    if (first) meta.extensions = FlareMeta::kOurExtensions;
    meta.acceptable_compressions = FlareMeta::kAllCompressions;
    SendFlareFrame(connection_, meta, request.compression, request.body, *request.attachment);
    if (first) announced_.store(true, std::memory_order_release);
    return {};
  }

  Status Decode(NoncontiguousBuffer& input) override {
    const size_t max_bytes = connection_.options().max_reply_bytes;
    FlareFrameReader frames(input, max_bytes, &bytes_to_skip_);
    while (frames.Next()) {
      const FlareMeta& meta = frames.meta();
      if (meta.extensions & FlareMeta::kCancel) AllowCancels();
      if (meta.kind == FlareMeta::Kind::kNeither && (meta.go_away || meta.extensions != 0)) {
        if (meta.go_away) connection_.Retire();
        frames.Take(nullptr, nullptr);
        continue;
      }
      if (meta.kind != FlareMeta::Kind::kResponse) {
        return Status(rpc::STATUS_MALFORMED_DATA, "a frame is not a reply");
      }
      Attempt* attempt = connection_.Claim(meta.id);
      if (!attempt) {
        ReceiveStreamReply(frames, connection_);  // Which drops a late reply.
        continue;
      }
      if (meta.status != 0) {
        attempt->status = Status(meta.status, std::string(meta.description));
        attempt->never_ran = meta.never_started;
      } else if (frames.oversized()) {
        attempt->status = OversizedReply(*frames.oversized(), max_bytes);
      } else if (const auto packing = meta.packing()) {
        attempt->packing = *packing;
      } else {
        attempt->status =
            Status(rpc::STATUS_NOT_SUPPORTED, "the reply has the unknown compression algorithm " +
                                                  std::to_string(meta.compression));
      }
      if (!meta.metadata.empty()) {
        Status read = ReadResponseMetadata(kFlareMetadataEntry, meta.metadata,
                                           &attempt->response_metadata, &attempt->status);
        if (attempt->status.ok()) attempt->status = std::move(read);
      }
      frames.Take(&attempt->response, &attempt->attachment);
      attempt->done.Wake();
    }
    return frames.error();
  }

  void SendCancel(uint64_t id) override {
    {
      const SpinGuard guard(lock_);
      if (!may_cancel_) {
        if (early_cancels_.size() < kMaxEarlyCancels) early_cancels_.push_back(id);
        return;
      }
    }
    FlareMeta meta;
    meta.id = id;
    meta.cancel = true;
    connection_.Write(FlareHead(meta, 0, 0).bytes());
  }

  Expected<std::unique_ptr<StreamCodec>, Status> OpenStream(const Attempt& attempt) override {
    if (!streams_.exchange(true)) connection_.Poke();
    return NewFlareStreamCodec(connection_, attempt);
  }

  void EndTurn() override {
    if (streams_.load()) connection_.AllowPauses();
  }

 private:
  // Cancellations wait for the server to announce that it knows them, which it may never do.
  static constexpr size_t kMaxEarlyCancels = 1024;

  void AllowCancels() {
    lock_.lock();
    may_cancel_ = true;
    const std::vector<uint64_t> ids = std::exchange(early_cancels_, {});
    lock_.unlock();
    for (const uint64_t id : ids) SendCancel(id);
  }

  ClientConnection& connection_;
  SpinLock lock_;
  bool may_cancel_ = false;
  std::vector<uint64_t> early_cancels_;
  std::atomic<bool> announced_{false};  // Set once a request with our extensions is queued.
  std::atomic<bool> streams_{false};    // It has carried one.
  uint64_t bytes_to_skip_ = 0;
};

}  // namespace

std::unique_ptr<ClientCodec> NewFlareClientCodec(ClientConnection& connection) {
  return std::make_unique<FlareClientCodec>(connection);
}

}  // namespace flare::internal
