#include "flare/rpc/protocol/internal/baidu/frame.h"

#include <arpa/inet.h>

#include <algorithm>

#include "flare/rpc/protocol/internal/proto_wire.h"

namespace flare::internal {
namespace {

enum MetaField {
  kRequest = 1,
  kResponse = 2,
  kCompression = 3,
  kId = 4,
  kAttachmentSize = 5,
  kContentType = 10
};
enum RequestField { kService = 1, kMethod = 2, kTimeout = 8 };
enum ResponseField { kErrorCode = 1, kErrorText = 2, kNeverStarted = 1000, kFlareStatus = 1001 };
constexpr size_t kMaxFields = 10;

// Behind the magic number, big-endian.
struct Sizes {
  uint32_t all;
  uint32_t meta;
};

bool ReadRequest(std::string_view bytes, BaiduMeta* meta) {
  meta->kind = BaiduMeta::Kind::kRequest;
  FieldReader reader(bytes);
  while (reader.Next()) {
    if (reader.field() == kService) meta->service = reader.bytes();
    if (reader.field() == kMethod) meta->method = reader.bytes();
    if (reader.field() == kTimeout) meta->timeout_ms = static_cast<int32_t>(reader.number());
  }
  return reader.ok();
}

bool ReadResponse(std::string_view bytes, BaiduMeta* meta) {
  meta->kind = BaiduMeta::Kind::kResponse;
  FieldReader reader(bytes);
  while (reader.Next()) {
    if (reader.field() == kErrorCode) meta->error_code = static_cast<int32_t>(reader.number());
    if (reader.field() == kErrorText) meta->error_text = reader.bytes();
    if (reader.field() == kFlareStatus) meta->flare_status = static_cast<int32_t>(reader.number());
    if (reader.field() == kNeverStarted) meta->never_started = reader.number() != 0;
  }
  return reader.ok();
}

}  // namespace

std::optional<FrameSizes> BaiduFormat::ReadHeader(const char* header) {
  Sizes sizes{};
  memcpy(&sizes, header + kMagic.size(), sizeof sizes);
  if (ntohl(sizes.meta) > ntohl(sizes.all)) return std::nullopt;
  return FrameSizes{.meta = ntohl(sizes.meta), .body = ntohl(sizes.all) - ntohl(sizes.meta)};
}

void BaiduFormat::WriteHeader(FrameSizes sizes, size_t /*attachment_bytes*/, char* header) {
  const Sizes written{.all = htonl(sizes.meta + sizes.body), .meta = htonl(sizes.meta)};
  memcpy(header + kMagic.size(), &written, sizeof written);
}

bool BaiduFormat::ReadMeta(std::string_view bytes, Meta* meta) {
  FieldReader reader(bytes);
  while (reader.Next()) {
    if (reader.field() == kRequest && !ReadRequest(reader.bytes(), meta)) return false;
    if (reader.field() == kResponse && !ReadResponse(reader.bytes(), meta)) return false;
    if (reader.field() == kCompression) meta->compression = reader.number();
    if (reader.field() == kId) meta->id = reader.number();
    if (reader.field() == kAttachmentSize) meta->attachment_bytes = reader.number();
    if (reader.field() == kContentType) meta->content_type = reader.number();
    if (reader.field() == Meta::kUserFields) meta->among_user_fields = bytes;
  }
  return reader.ok();
}

size_t BaiduFormat::MaxMetaBytes(const Meta& meta) {
  return kMaxFields * FieldWriter::kMaxOverhead + meta.service.size() + meta.method.size() +
         meta.error_text.size() + meta.user_fields.size();
}

char* BaiduFormat::WriteMeta(const Meta& meta, size_t attachment_bytes, char* out) {
  FieldWriter writer(out);
  if (meta.kind == Meta::Kind::kRequest) {
    writer.Nested(kRequest, [&] {
      writer.Bytes(kService, meta.service);
      writer.Bytes(kMethod, meta.method);
      if (meta.timeout_ms != 0) writer.Number(kTimeout, int64_t{meta.timeout_ms});
    });
  } else if (meta.kind == Meta::Kind::kResponse) {
    writer.Nested(kResponse, [&] {
      writer.Number(kErrorCode, int64_t{meta.error_code});
      if (!meta.error_text.empty()) {
        writer.Bytes(kErrorText, CutDescription(meta.error_text, meta.user_fields));
      }
      if (meta.never_started) writer.Number(kNeverStarted, 1);
      if (meta.flare_status != 0) writer.Number(kFlareStatus, int64_t{meta.flare_status});
    });
  }
  if (meta.compression != 0) writer.Number(kCompression, meta.compression);
  writer.Number(kId, meta.id);
  if (attachment_bytes != 0) writer.Number(kAttachmentSize, attachment_bytes);
  if (meta.content_type != 0) writer.Number(kContentType, meta.content_type);
  return std::copy(meta.user_fields.begin(), meta.user_fields.end(), writer.end());
}

}  // namespace flare::internal
