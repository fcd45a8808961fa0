#include "flare/rpc/protocol/internal/flare_frame.h"

#include <fmt/core.h>

#include <bit>
#include <cstring>

#include "flare/rpc/protocol/internal/proto_wire.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "the header is copied as it lies");

enum MetaField {
  kId = 1,
  kRequest = 5,
  kResponse = 6,
  kMethodType = 7,
  kFlags = 8,
  kCompression = 9,
  kAttachmentCompressed = 10,
  kExtensions = 1000,
  kGoAway = 1001,
  kCancel = 1002,
};
enum RequestField { kMethod = 2, kTimeout = 4, kAcceptableCompressions = 6, kMetadata = 1000 };
enum ResponseField { kStatus = 1, kDescription = 2, kNeverStarted = 1000 };
constexpr size_t kMaxDescriptionBytes = kMaxFlareMetaBytes - 1024;  // The rest is cut off.
constexpr size_t kMaxFields = 14;

bool ParseRequest(std::string_view bytes, FlareMeta* meta) {
  meta->kind = FlareMeta::Kind::kRequest;
  FieldReader reader(bytes);
  while (reader.Next()) {
    if (reader.field() == kMethod) meta->method = reader.bytes();
    if (reader.field() == kTimeout) meta->timeout_ms = reader.number();
    if (reader.field() == kAcceptableCompressions) {
      meta->acceptable_compressions = reader.number() & FlareMeta::kAllCompressions;
    }
    if (reader.field() == kMetadata) meta->metadata = reader.bytes();
  }
  return reader.ok();
}

bool ParseResponse(std::string_view bytes, FlareMeta* meta) {
  meta->kind = FlareMeta::Kind::kResponse;
  FieldReader reader(bytes);
  while (reader.Next()) {
    if (reader.field() == kStatus) meta->status = static_cast<int32_t>(reader.number());
    if (reader.field() == kDescription) meta->description = reader.bytes();
    if (reader.field() == kNeverStarted) meta->never_started = reader.number() != 0;
  }
  return reader.ok();
}

bool ParseMeta(std::string_view bytes, FlareMeta* meta) {
  *meta = {};
  bool has_id = false;
  FieldReader reader(bytes);
  while (reader.Next()) {
    switch (reader.field()) {
      case kId:
        meta->id = reader.number();
        has_id = true;
        break;
      case kRequest:
        if (!ParseRequest(reader.bytes(), meta)) return false;
        break;
      case kResponse:
        if (!ParseResponse(reader.bytes(), meta)) return false;
        break;
      case kMethodType:
        meta->method_type = reader.number();
        break;
      case kFlags:
        meta->flags = reader.number();
        break;
      case kAttachmentCompressed:
        meta->attachment_compressed = reader.number() != 0;
        break;
      case kCompression:
        meta->compression = reader.number();
        break;
      case kExtensions:
        meta->extensions = reader.number();
        break;
      case kCancel:
        meta->cancel = reader.number() != 0;
        break;
      case kGoAway:
        meta->go_away = reader.number() != 0;
        break;
      default:
        break;
    }
  }
  return reader.ok() && has_id;
}

char* WriteMeta(const FlareMeta& meta, char* out) {
  FieldWriter writer(out);
  writer.Number(kId, meta.id);
  if (meta.kind == FlareMeta::Kind::kRequest) {
    writer.Nested(kRequest, [&] {
      writer.Bytes(kMethod, meta.method);
      if (meta.timeout_ms != 0) writer.Number(kTimeout, meta.timeout_ms);
      if (meta.acceptable_compressions != 0) {
        writer.Number(kAcceptableCompressions, meta.acceptable_compressions);
      }
      if (!meta.metadata.empty()) writer.Bytes(kMetadata, meta.metadata);
    });
  } else if (meta.kind == FlareMeta::Kind::kResponse) {
    writer.Nested(kResponse, [&] {
      writer.Number(kStatus, int64_t{meta.status});
      if (!meta.description.empty()) {
        writer.Bytes(kDescription, meta.description.substr(0, kMaxDescriptionBytes));
      }
      if (meta.never_started) writer.Number(kNeverStarted, 1);
    });
  }
  writer.Number(kMethodType, meta.method_type);
  if (meta.flags != 0) writer.Number(kFlags, meta.flags);
  if (meta.compression != 0) writer.Number(kCompression, meta.compression);
  if (meta.attachment_compressed) writer.Number(kAttachmentCompressed, 1);
  if (meta.extensions != 0) writer.Number(kExtensions, meta.extensions);
  if (meta.go_away) writer.Number(kGoAway, 1);
  if (meta.cancel) writer.Number(kCancel, 1);
  return writer.end();
}

}  // namespace

FlareHead::FlareHead(const FlareMeta& meta, size_t message_bytes, size_t attachment_bytes) {
  FlareFrameReader::Header header{};
  char* out = small_;
  const size_t most = sizeof header + kMaxFields * FieldWriter::kMaxOverhead + meta.method.size() +
                      meta.metadata.size() + meta.description.size();
  if (most > sizeof small_) {
    large_.resize(most);
    out = large_.data();
  }
  bytes_ = {out, WriteMeta(meta, out + sizeof header)};
  kFlareMagic.copy(header.magic, sizeof header.magic);
  header.meta_bytes = static_cast<uint32_t>(bytes_.size() - sizeof header);
  header.message_bytes = static_cast<uint32_t>(message_bytes);
  header.attachment_bytes = static_cast<uint32_t>(attachment_bytes);
  memcpy(out, &header, sizeof header);
}

void SendFlareFrame(Connection& connection, FlareMeta& meta, CompressionAlgorithm algorithm,
                    const Payload& message, const NoncontiguousBuffer& attachment) {
  const auto send = [&](const NoncontiguousBuffer& tail) {
    SendFrame(connection, FlareHead(meta, message.size(), tail.ByteSize()).bytes(), message, tail);
  };
  if (algorithm == kUncompressed) return send(attachment);
  meta.compression = algorithm;
  // Bytes that do not compress grow a little, and the header has 32 bits for their size.
  meta.attachment_compressed = attachment.ByteSize() <= INT32_MAX;
  send(meta.attachment_compressed ? Compress(algorithm, attachment) : attachment);
}

bool FlareFrameReader::Next() {
  if (input_.ByteSize() < sizeof header_) return false;
  memcpy(&header_, Peek(sizeof header_).data(), sizeof header_);
  if (std::string_view(header_.magic, sizeof header_.magic) != kFlareMagic) {
    return Fail("a frame does not begin with the magic number of flare://");
  }
  const uint64_t size =
      uint64_t{header_.meta_bytes} + header_.message_bytes + header_.attachment_bytes;
  if (size > max_frame_bytes_) {
    return Fail(fmt::format("a frame of {} bytes exceeds the limit of {} (maximum_packet_size)",
                            size, max_frame_bytes_));
  }
  if (header_.meta_bytes > kMaxFlareMetaBytes) {
    return Fail(fmt::format("a frame's meta of {} bytes exceeds the limit of {}",
                            header_.meta_bytes, kMaxFlareMetaBytes));
  }
  if (input_.ByteSize() < sizeof header_ + size) return false;
  return ParseMeta(Peek(sizeof header_ + header_.meta_bytes).substr(sizeof header_), &meta_) ||
         Fail("a frame's meta is malformed");
}

void FlareFrameReader::Take(NoncontiguousBuffer* message, NoncontiguousBuffer* attachment) {
  const auto take = [this](size_t bytes, NoncontiguousBuffer* part) {
    if (bytes != 0) part ? void(*part = input_.Cut(bytes)) : input_.Skip(bytes);
  };
  input_.Skip(sizeof header_ + header_.meta_bytes);
  take(header_.message_bytes, message);
  take(header_.attachment_bytes, attachment);
}

std::string_view FlareFrameReader::Peek(size_t bytes) {
  const std::string_view first = input_.FirstContiguous();
  if (first.size() >= bytes) return {first.data(), bytes};
  return straddling_ = FlattenSlow(input_, bytes);
}

bool FlareFrameReader::Fail(std::string why) {
  error_ = Status(rpc::STATUS_MALFORMED_DATA, std::move(why));
  return false;
}

}  // namespace flare::internal
