// The frames of flare://. docs/reference/wire-formats.md describes the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/status.h"
#include "flare/http/headers.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/internal/call/message_encoding.h"
#include "flare/rpc/protocol/internal/binary_frame.h"
#include "flare/rpc/protocol/internal/binary_metadata.h"

namespace flare::internal {

// A frame's meta, flattened. A zero or empty field is absent.
struct FlareMeta {
  enum class Kind : uint8_t { kNeither, kRequest, kResponse };
  enum MethodType : uint8_t { kUnary = 1, kStream = 2 };
  enum Flag : uint8_t { kFirst = 1, kLast = 2, kNoMessage = 4 };
  // None, gzip, LZ4, Snappy and zstd.
  static constexpr CompressionMask kAllCompressions = 0b111110;

  // Not defaulted, as GCC would then clear it with `rep stos`, which is slow to start.
  FlareMeta() {}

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
  // The id of a stream that is opened before its first frame. That frame repeats it.
  uint64_t opens = 0;
  std::string_view metadata;  // Of the request or the response, as binary_metadata.h writes it.

  std::string_view method;
  uint64_t timeout_ms = 0;
  CompressionMask acceptable_compressions = 0;
  // With this, the frame is no unary call: it opens the stream `opens`, of this method.
  std::string_view stream_method;

  int32_t status = 0;
  std::string_view description;
  bool never_started = false;
};

struct FlareFormat {
  using Meta = FlareMeta;
  static constexpr std::string_view kName = "flare://";
  static constexpr std::string_view kMagic = "CPRF";
  static constexpr size_t kHeaderBytes = 16;

  static std::optional<FrameSizes> ReadHeader(const char* header) {
    return FrameSizes{SizeAt(header, kMetaAt),
                      SizeAt(header, kMessageAt) + SizeAt(header, kAttachmentAt)};
  }
  static bool ReadMeta(std::string_view bytes, Meta* meta);
  static uint64_t AttachmentBytes(const char* header, const Meta& /*meta*/) {
    return SizeAt(header, kAttachmentAt);
  }
  static size_t MaxMetaBytes(const Meta& meta);
  static char* WriteMeta(const Meta& meta, size_t attachment_bytes, char* out);
  static void WriteHeader(FrameSizes sizes, size_t attachment_bytes, char* header);

 private:
  enum Offset { kMetaAt = 4, kMessageAt = 8, kAttachmentAt = 12 };

  static uint64_t SizeAt(const char* header, Offset offset) {
    uint32_t size = 0;
    memcpy(&size, header + offset, sizeof size);
    return size;
  }
};

using FlareHead = FrameHead<FlareFormat>;
using FlareFrameReader = FrameReader<FlareFormat>;

// Sends a frame whose `message` is already compressed with `algorithm`. It compresses the
// attachment.
void SendFlareFrame(Connection& connection, FlareMeta& meta, CompressionAlgorithm algorithm,
                    const Payload& message, const NoncontiguousBuffer& attachment);

// Metadata is a message of its own, and this is its repeated field.
inline constexpr uint32_t kFlareMetadataEntry = 1;

inline std::string WriteFlareMetadata(const HttpHeaders& metadata) {
  return WriteRequestMetadata(kFlareMetadataEntry, metadata);
}

}  // namespace flare::internal
