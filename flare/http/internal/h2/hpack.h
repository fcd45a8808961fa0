// The compression of header fields (RFC 7541), which nghttp2 does. A connection has one of each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "flare/http/internal/h2/fields.h"

struct nghttp2_hd_deflater;
struct nghttp2_hd_inflater;

namespace flare::internal {

class FieldDecoder {
 public:
  enum class Result : uint8_t { kField, kNoMore, kBroken };

  FieldDecoder();

  // Takes the next field from the front of `bytes`, which are a piece of a block, or its `last`
  // piece. The field lasts until the next call.
  Result Next(std::string_view* bytes, bool last, HttpHeaders::Field* field);

 private:
  // Many clients keep paths out of the table, and so spell each in Huffman's code, which is slow to
  // read. Such a field means the same wherever it stands.
  struct KnownPath {
    std::string encoded;
    std::string path;
  };

  bool TakeKnownPath(std::string_view* bytes, HttpHeaders::Field* field) const;

  bool between_fields_ = true;
  std::array<KnownPath, 8> paths_;
  size_t paths_learnt_ = 0;
  const std::unique_ptr<nghttp2_hd_inflater, void (*)(nghttp2_hd_inflater*)> inflater_;
};

class FieldEncoder {
 public:
  FieldEncoder();

  // A block, which lasts until the next call and must be sent. Nothing if it might exceed
  // `max_bytes`.
  std::optional<std::string_view> Encode(const Http2Fields& fields, size_t max_bytes);

  // The peer has said how much of a table it keeps.
  void SetTableBytes(uint32_t bytes);

 private:
  // Constant fields that are all in the table, as most heads and trailers soon are. They encode the
  // same until the table changes.
  struct Known {
    Http2Fields::Constants fields;
    std::string block;
  };

  std::optional<std::string_view> Deflate(const Http2Fields& fields, size_t max_bytes);

  const std::unique_ptr<nghttp2_hd_deflater, void (*)(nghttp2_hd_deflater*)> deflater_;
  std::string block_;
  std::array<Known, 4> known_;
  size_t known_count_ = 0;
};

}  // namespace flare::internal
