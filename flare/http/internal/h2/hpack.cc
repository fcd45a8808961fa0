#include "flare/http/internal/h2/hpack.h"

#include <nghttp2/nghttp2.h>

#include <boost/container/small_vector.hpp>
#include <new>

#include "flare/http/internal/h2/frame.h"

namespace flare::internal {
namespace {

constexpr size_t kTableBytes = 4096;  // HTTP/2's default.
constexpr size_t kMaxKeptBlockBytes = 4096;
// How a literal begins that is not added to the table, and has the name of its fourth entry.
constexpr char kUnindexedPath = 4;
constexpr size_t kMaxKnownPathBytes = 128;

uint8_t* Bytes(std::string_view text) {
  return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
}

std::string_view View(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_hd_inflater* NewInflater() {
  nghttp2_hd_inflater* inflater = nullptr;
  if (nghttp2_hd_inflate_new(&inflater) != 0) throw std::bad_alloc();
  return inflater;
}

nghttp2_hd_deflater* NewDeflater() {
  nghttp2_hd_deflater* deflater = nullptr;
  if (nghttp2_hd_deflate_new(&deflater, kTableBytes) != 0) throw std::bad_alloc();
  return deflater;
}

}  // namespace

std::string_view NameOf(Http2Error error) {
  return nghttp2_http2_strerror(static_cast<uint32_t>(error));
}

FieldDecoder::FieldDecoder() : inflater_(NewInflater(), nghttp2_hd_inflate_del) {}

FieldDecoder::Result FieldDecoder::Next(std::string_view* bytes, bool last,
                                        HttpHeaders::Field* field) {
  const bool is_path = between_fields_ && bytes->starts_with(kUnindexedPath);
  if (is_path && TakeKnownPath(bytes, field)) return Result::kField;
  nghttp2_nv found;
  int flags = 0;
  const ssize_t used =
      nghttp2_hd_inflate_hd2(inflater_.get(), &found, &flags, Bytes(*bytes), bytes->size(), last);
  if (used < 0) return Result::kBroken;
  const std::string_view encoded(bytes->data(), used);
  bytes->remove_prefix(used);
  if (!(flags & NGHTTP2_HD_INFLATE_EMIT)) {
    between_fields_ = last;
    if (last) nghttp2_hd_inflate_end_headers(inflater_.get());
    return Result::kNoMore;
  }
  between_fields_ = true;
  *field = {View(found.name, found.namelen), View(found.value, found.valuelen)};
  if (is_path && encoded.size() <= kMaxKnownPathBytes) {
    KnownPath& oldest = paths_[paths_learnt_++ % paths_.size()];
    oldest.encoded = encoded;
    oldest.path = field->value;
  }
  return Result::kField;
}

bool FieldDecoder::TakeKnownPath(std::string_view* bytes, HttpHeaders::Field* field) const {
  for (const KnownPath& known : paths_) {
    if (known.encoded.empty() || !bytes->starts_with(known.encoded)) continue;
    bytes->remove_prefix(known.encoded.size());
    *field = {":path", known.path};
    return true;
  }
  return false;
}

FieldEncoder::FieldEncoder() : deflater_(NewDeflater(), nghttp2_hd_deflate_del) {}

std::optional<std::string_view> FieldEncoder::Encode(const Http2Fields& fields, size_t max_bytes) {
  if (fields.all_constant()) {
    for (size_t i = 0; i != known_count_; ++i) {
      if (known_[i].fields == fields.constants()) return known_[i].block;
    }
  }
  return Deflate(fields, max_bytes);
}

std::optional<std::string_view> FieldEncoder::Deflate(const Http2Fields& fields, size_t max_bytes) {
  boost::container::small_vector<nghttp2_nv, 16> list;
  fields.ForEach([&](std::string_view name, std::string_view value) {
    list.push_back({Bytes(name), Bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE});
  });
  const size_t bound = nghttp2_hd_deflate_bound(deflater_.get(), list.data(), list.size());
  if (bound > max_bytes) return std::nullopt;
  if (block_.size() < bound || block_.size() > kMaxKeptBlockBytes)
    std::string(bound, 0).swap(block_);
  const ssize_t size = nghttp2_hd_deflate_hd(deflater_.get(), Bytes(block_), block_.size(),
                                             list.data(), list.size());
  if (size < 0) throw std::bad_alloc();
  const std::string_view block(block_.data(), size);

  // Only an index fits in one byte, and only a literal changes the table.
  if (block.size() != list.size()) {
    known_count_ = 0;
  } else if (fields.all_constant() && known_count_ != known_.size()) {
    known_[known_count_++] = {fields.constants(), std::string(block)};
  }
  return block;
}

void FieldEncoder::SetTableBytes(uint32_t bytes) {
  known_count_ = 0;
  if (nghttp2_hd_deflate_change_table_size(deflater_.get(), bytes) != 0) throw std::bad_alloc();
}

}  // namespace flare::internal
