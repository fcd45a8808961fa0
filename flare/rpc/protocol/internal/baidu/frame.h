// The frames of baidu-std://, which is brpc's protocol. docs/reference/wire-formats.md describes
// the format.
#pragma once

#include "flare/rpc/protocol/internal/binary_frame.h"

namespace flare::internal {

// A frame's meta, flattened. A zero or empty field is absent.
struct BaiduMeta {
  enum class Kind : uint8_t { kNeither, kRequest, kResponse };
  static constexpr uint32_t kUserFields = 9;

  // Not defaulted, as GCC would then clear it with `rep stos`, which is slow to start.
  BaiduMeta() {}

  Kind kind = Kind::kNeither;
  uint64_t id = 0;
  uint64_t compression = 0;
  uint64_t content_type = 0;
  uint64_t attachment_bytes = 0;  // Only read.
  // The metadata, as binary_metadata.h has it: its entries to write, and the whole of a meta that
  // was read, if that has any.
  std::string_view user_fields;
  std::string_view among_user_fields;

  std::string_view service;
  std::string_view method;
  int32_t timeout_ms = 0;

  int32_t error_code = 0;
  std::string_view error_text;
  int32_t flare_status = 0;  // These two are our extensions.
  bool never_started = false;
};

struct BaiduFormat {
  using Meta = BaiduMeta;
  static constexpr std::string_view kName = "baidu-std://";
  static constexpr std::string_view kMagic = "PRPC";
  static constexpr size_t kHeaderBytes = 12;

  static std::optional<FrameSizes> ReadHeader(const char* header);
  static bool ReadMeta(std::string_view bytes, Meta* meta);
  static uint64_t AttachmentBytes(const char* /*header*/, const Meta& meta) {
    return meta.attachment_bytes;
  }
  static size_t MaxMetaBytes(const Meta& meta);
  static char* WriteMeta(const Meta& meta, size_t attachment_bytes, char* out);
  static void WriteHeader(FrameSizes sizes, size_t attachment_bytes, char* header);
};

using BaiduHead = FrameHead<BaiduFormat>;
using BaiduFrameReader = FrameReader<BaiduFormat>;

}  // namespace flare::internal
