#include "flare/rpc/protocol/internal/flare/frame.h"

#include <bit>
#include <cstring>

#include "flare/rpc/protocol/internal/proto_wire.h"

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
  kOpens = 1003,
};
enum RequestField {
  kMethod = 2,
  kTimeout = 4,
  kAcceptableCompressions = 6,
  kMetadata = 1000,
  kStreamMethod = 1001
};
enum ResponseField {
  kStatus = 1,
  kDescription = 2,
  kNeverStarted = 1000,
  kResponseMetadata = 1001
};
constexpr size_t kMaxFields = 16;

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
    if (reader.field() == kStreamMethod) meta->stream_method = reader.bytes();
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
    if (reader.field() == kResponseMetadata) meta->metadata = reader.bytes();
  }
  return reader.ok();
}

}  // namespace

bool FlareFormat::ReadMeta(std::string_view bytes, Meta* meta) {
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
      case kOpens:
        meta->opens = reader.number();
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

char* FlareFormat::WriteMeta(const Meta& meta, size_t /*attachment_bytes*/, char* out) {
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
      if (!meta.stream_method.empty()) writer.Bytes(kStreamMethod, meta.stream_method);
    });
  } else if (meta.kind == FlareMeta::Kind::kResponse) {
    writer.Nested(kResponse, [&] {
      writer.Number(kStatus, int64_t{meta.status});
      if (!meta.description.empty()) {
        writer.Bytes(kDescription, CutDescription(meta.description, meta.metadata));
      }
      if (meta.never_started) writer.Number(kNeverStarted, 1);
      if (!meta.metadata.empty()) writer.Bytes(kResponseMetadata, meta.metadata);
    });
  }
  writer.Number(kMethodType, meta.method_type);
  if (meta.flags != 0) writer.Number(kFlags, meta.flags);
  if (meta.compression != 0) writer.Number(kCompression, meta.compression);
  if (meta.attachment_compressed) writer.Number(kAttachmentCompressed, 1);
  if (meta.extensions != 0) writer.Number(kExtensions, meta.extensions);
  if (meta.go_away) writer.Number(kGoAway, 1);
  if (meta.cancel) writer.Number(kCancel, 1);
  if (meta.opens != 0) writer.Number(kOpens, meta.opens);
  return writer.end();
}

size_t FlareFormat::MaxMetaBytes(const Meta& meta) {
  return kMaxFields * FieldWriter::kMaxOverhead + meta.method.size() + meta.metadata.size() +
         meta.stream_method.size() + meta.description.size();
}

void FlareFormat::WriteHeader(FrameSizes sizes, size_t attachment_bytes, char* header) {
  const auto put = [header](Offset offset, uint32_t size) {
    memcpy(header + offset, &size, sizeof size);
  };
  put(kMetaAt, sizes.meta);
  put(kMessageAt, sizes.body - attachment_bytes);
  put(kAttachmentAt, attachment_bytes);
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

}  // namespace flare::internal
