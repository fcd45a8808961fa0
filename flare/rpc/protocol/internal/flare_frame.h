// The frames of flare://. docs/protocols.md describes the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/status.h"
#include "flare/rpc/internal/compression.h"
#include "flare/rpc/internal/message_encoding.h"

namespace flare::internal {

inline constexpr std::string_view kFlareMagic = "CPRF";
inline constexpr size_t kMaxFlareMetaBytes = size_t{64} * 1024;  // As for the head of HTTP.

// A frame's meta, flattened. A zero or empty field is absent.
struct FlareMeta {
  enum class Kind : uint8_t { kNeither, kRequest, kResponse };
  enum MethodType : uint8_t { kUnary = 1, kStream = 2 };
  enum Flag : uint8_t { kFirst = 1, kLast = 2, kNoMessage = 4 };
  // None, gzip, LZ4, Snappy and zstd.
  static constexpr CompressionMask kAllCompressions = 0b111110;

  // Nothing if the algorithm is unknown.
  std::optional<Packing> packing() const {
    if (compression > rpc::COMPRESSION_ALGORITHM_ZSTD) return std::nullopt;
    if (compression == 0) return Packing();
    return Packing{static_cast<CompressionAlgorithm>(compression), attachment_compressed};
  }
  // The kinds of frame that go only to a peer which has announced them.
  enum Extension : uint8_t { kGoAway = 1, kCancel = 2 };
  static constexpr uint64_t kOurExtensions = kGoAway | kCancel;

  Kind kind = Kind::kNeither;
  uint64_t id = 0;
  uint64_t method_type = kUnary;
  uint64_t flags = 0;
  uint64_t compression = 0;
  bool attachment_compressed = false;
  uint64_t extensions = 0;  // Those that the sender understands.
  bool go_away = false;     // In a frame of neither kind.
  bool cancel = false;      // Likewise, with the id of a unary call.

  std::string_view method;
  uint64_t timeout_ms = 0;
  CompressionMask acceptable_compressions = 0;
  std::string_view metadata;  // See flare_metadata.h.

  int32_t status = 0;
  std::string_view description;
  bool never_started = false;
};

// A frame's header and meta, ready to send.
class FlareHead {
 public:
  FlareHead(const FlareMeta& meta, size_t message_bytes, size_t attachment_bytes);
  FlareHead(const FlareHead&) = delete;
  FlareHead& operator=(const FlareHead&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  char small_[320];
  std::string large_;
  std::string_view bytes_;
};

// Sends a frame whose `message` is already compressed with `algorithm`. It compresses the
// attachment.
void SendFlareFrame(Connection& connection, FlareMeta& meta, CompressionAlgorithm algorithm,
                    const Payload& message, const NoncontiguousBuffer& attachment);

// Takes one frame from the front of a stream, in two steps, so that its parts can be cut straight
// into the call that they belong to.
class FlareFrameReader {
 public:
  FlareFrameReader(NoncontiguousBuffer& input, size_t max_frame_bytes)
      : input_(input), max_frame_bytes_(max_frame_bytes) {}

  // Whether the next frame is all there. If it is broken or too large, which its header tells, this
  // is false and error() is set.
  bool Next();

  // Valid from Next until Take.
  const FlareMeta& meta() const { return meta_; }

  // Removes the frame. Null drops that part.
  void Take(NoncontiguousBuffer* message, NoncontiguousBuffer* attachment);

  const Status& error() const { return error_; }

 private:
  struct Header {
    char magic[4];
    uint32_t meta_bytes;
    uint32_t message_bytes;
    uint32_t attachment_bytes;
  };
  friend class FlareHead;

  std::string_view Peek(size_t bytes);
  bool Fail(std::string why);

  NoncontiguousBuffer& input_;
  const size_t max_frame_bytes_;
  Header header_{};
  FlareMeta meta_;
  std::string straddling_;  // A copy of a head that lies in more than one slice.
  Status error_;
};

}  // namespace flare::internal
