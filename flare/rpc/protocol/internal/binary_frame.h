// What flare:// and baidu-std share: a frame is a header of fixed size, a protobuf meta, a message
// and an attachment. A Format says how its header and its meta are written:
//
//   using Meta;  kName;  kMagic;  kHeaderBytes;
//   static std::optional<FrameSizes> ReadHeader(const char* header);
//   static bool ReadMeta(std::string_view bytes, Meta* meta);
//   static uint64_t AttachmentBytes(const char* header, const Meta& meta);
//   static size_t MaxMetaBytes(const Meta& meta);
//   static char* WriteMeta(const Meta& meta, size_t attachment_bytes, char* out);
//   static void WriteHeader(FrameSizes sizes, size_t attachment_bytes, char* header);
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/status.h"

namespace flare::internal {

// The same bound as on an HTTP head.
inline constexpr size_t kMaxMetaBytes = size_t{64} * 1024;
// The text of a failure is cut off here, so that its meta fits.
inline constexpr size_t kMaxDescriptionBytes = kMaxMetaBytes - 1024;

// What fits of a failure's text beside `metadata`.
inline std::string_view CutDescription(std::string_view text, std::string_view metadata) {
  return text.substr(0, kMaxDescriptionBytes - std::min(metadata.size(), kMaxDescriptionBytes));
}

struct FrameSizes {
  uint64_t meta;
  uint64_t body;  // The message and the attachment.
};

// A frame's header and meta, ready to send.
template <class Format>
class FrameHead {
 public:
  FrameHead(const typename Format::Meta& meta, size_t message_bytes, size_t attachment_bytes) {
    char* out = small_;
    if (const size_t most = Format::kHeaderBytes + Format::MaxMetaBytes(meta);
        most > sizeof small_) {
      large_.resize(most);
      out = large_.data();
    }
    bytes_ = {out, Format::WriteMeta(meta, attachment_bytes, out + Format::kHeaderBytes)};
    memcpy(out, Format::kMagic.data(), Format::kMagic.size());
    Format::WriteHeader({bytes_.size() - Format::kHeaderBytes, message_bytes + attachment_bytes},
                        attachment_bytes, out);
  }
  FrameHead(const FrameHead&) = delete;
  FrameHead& operator=(const FrameHead&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  char small_[384];
  std::string large_;
  std::string_view bytes_;
};

Status BrokenFrame(std::string_view protocol, std::string_view fault);
Status OversizedFrame(FrameSizes sizes, size_t max_frame_bytes);
// What a client's call fails with.
Status OversizedReply(FrameSizes sizes, size_t max_frame_bytes);

// Takes one frame from the front of a stream, in two steps, so that its parts can be cut straight
// into the call that they belong to.
template <class Format>
class FrameReader {
 public:
  // With `bytes_to_skip`, which lasts as long as the stream, a frame that is too large is no error.
  // It is returned as soon as its meta is there, and its body is dropped as it arrives.
  FrameReader(NoncontiguousBuffer& input, size_t max_frame_bytes, uint64_t* bytes_to_skip = nullptr)
      : input_(input), max_frame_bytes_(max_frame_bytes), bytes_to_skip_(bytes_to_skip) {
    if (bytes_to_skip && *bytes_to_skip != 0) [[unlikely]]
      SkipBody();
  }

  // Whether the next frame is all there. If it is broken, this is false and error() is set.
  bool Next() {
    if (input_.ByteSize() < Format::kHeaderBytes) return false;
    const std::string_view header = Peek(Format::kHeaderBytes);
    if (!header.starts_with(Format::kMagic)) return Fail("does not begin with the magic number");
    const std::optional<FrameSizes> sizes = Format::ReadHeader(header.data());
    if (!sizes) return Fail("is shorter than its meta");
    head_bytes_ = Format::kHeaderBytes + sizes->meta;
    if (sizes->meta > kMaxMetaBytes || sizes->meta + sizes->body > max_frame_bytes_) [[unlikely]] {
      return NextOversized(*sizes);
    }
    if (input_.ByteSize() < head_bytes_ + sizes->body) return false;

    const std::string_view head = Peek(head_bytes_);
    std::construct_at(&meta_);
    if (!Format::ReadMeta(head.substr(Format::kHeaderBytes), &meta_))
      return Fail("has a malformed meta");
    attachment_bytes_ = Format::AttachmentBytes(head.data(), meta_);
    if (attachment_bytes_ > sizes->body) return Fail("is shorter than its attachment");
    message_bytes_ = sizes->body - attachment_bytes_;
    return true;
  }

  // Valid from Next until Take.
  const typename Format::Meta& meta() const { return meta_; }

  // Likewise. Only a frame that is too large has them, and it has neither message nor attachment.
  const std::optional<FrameSizes>& oversized() const { return oversized_; }

  // Removes the frame, into buffers that are empty. Null drops that part.
  void Take(NoncontiguousBuffer* message, NoncontiguousBuffer* attachment) {
    if (oversized_) [[unlikely]] {
      *bytes_to_skip_ = head_bytes_ + oversized_->body;
      oversized_.reset();
      return SkipBody();
    }
    const auto take = [this](size_t bytes, NoncontiguousBuffer* part) {
      if (bytes != 0) part ? input_.CutInto(bytes, part) : input_.Skip(bytes);
    };
    input_.Skip(head_bytes_);
    take(message_bytes_, message);
    take(attachment_bytes_, attachment);
  }

  const Status& error() const { return error_; }

 private:
  [[gnu::cold]] bool NextOversized(FrameSizes sizes) {
    if (sizes.meta > kMaxMetaBytes || !bytes_to_skip_) {
      error_ = OversizedFrame(sizes, max_frame_bytes_);
      return false;
    }
    if (input_.ByteSize() < head_bytes_) return false;
    meta_ = {};
    if (!Format::ReadMeta(Peek(head_bytes_).substr(Format::kHeaderBytes), &meta_)) {
      return Fail("has a malformed meta");
    }
    oversized_ = sizes;
    return true;
  }

  [[gnu::cold]] void SkipBody() {
    const size_t bytes = std::min<uint64_t>(*bytes_to_skip_, input_.ByteSize());
    input_.Skip(bytes);
    *bytes_to_skip_ -= bytes;
  }

  std::string_view Peek(size_t bytes) {
    const std::string_view first = input_.FirstContiguous();
    if (first.size() >= bytes) [[likely]]
      return {first.data(), bytes};
    return straddling_ = FlattenSlow(input_, bytes);
  }

  bool Fail(std::string_view fault) {
    error_ = BrokenFrame(Format::kName, fault);
    return false;
  }

  NoncontiguousBuffer& input_;
  const size_t max_frame_bytes_;
  uint64_t* const bytes_to_skip_;
  size_t head_bytes_ = 0;
  size_t message_bytes_ = 0;
  size_t attachment_bytes_ = 0;
  typename Format::Meta meta_;
  std::string straddling_;  // A copy of a head that lies in more than one slice.
  Status error_;
  std::optional<FrameSizes> oversized_;
};

}  // namespace flare::internal
