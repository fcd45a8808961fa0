#include "flare/rpc/protocol/internal/binary_metadata.h"

#include <fmt/core.h>

#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/protocol/internal/proto_wire.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

enum EntryField { kName = 1, kValue = 2, kIsTrailer = 1000 };
// Reserved, but a handler may set it, so that it behaves the same on every protocol.
constexpr std::string_view kStatusDetails = "grpc-status-details-bin";

void WriteEntries(uint32_t field, const HttpHeaders& entries, bool trailers, std::string* bytes) {
  for (const HttpHeaders::Field& entry : entries) {
    const size_t used = bytes->size();
    bytes->resize(used + 4 * FieldWriter::kMaxOverhead + entry.name.size() + entry.value.size());
    FieldWriter writer(bytes->data() + used);
    writer.Nested(field, [&] {
      writer.Bytes(kName, entry.name);
      writer.Bytes(kValue, entry.value);
      if (trailers) writer.Number(kIsTrailer, 1);
    });
    bytes->resize(writer.end() - bytes->data());
  }
}

// `trailers` is null for a request.
bool ReadEntry(std::string_view bytes, HttpHeaders* headers, HttpHeaders* trailers) {
  std::string_view name;
  std::string_view value;
  HttpHeaders* part = headers;
  FieldReader reader(bytes);
  while (reader.Next()) {
    if (reader.field() == kName) name = reader.bytes();
    if (reader.field() == kValue) value = reader.bytes();
    if (reader.field() == kIsTrailer && reader.number() != 0 && trailers) part = trailers;
  }
  if (!reader.ok() || name.empty()) return false;
  if (!IsReservedMetadataName(name) || (trailers && name == kStatusDetails)) {
    part->Append(name, value);
  }
  return true;
}

bool ReadEntries(uint32_t field, std::string_view bytes, HttpHeaders* headers,
                 HttpHeaders* trailers) {
  FieldReader reader(bytes);
  while (reader.Next()) {
    if (reader.field() == field && !ReadEntry(reader.bytes(), headers, trailers)) return false;
  }
  return reader.ok();
}

}  // namespace

std::string WriteRequestMetadata(uint32_t field, const HttpHeaders& metadata) {
  std::string bytes;
  WriteEntries(field, metadata, /*trailers=*/false, &bytes);
  return bytes;
}

Status ReadRequestMetadata(uint32_t field, std::string_view bytes, HttpHeaders* metadata) {
  if (ReadEntries(field, bytes, metadata, nullptr)) return {};
  return Status(rpc::STATUS_PARSE_REQUEST, "the metadata is malformed");
}

Expected<std::string, Status> WriteResponseMetadata(uint32_t field, const HttpHeaders* headers,
                                                    const HttpHeaders* trailers) {
  std::string bytes;
  if (headers) WriteEntries(field, *headers, /*trailers=*/false, &bytes);
  if (trailers) WriteEntries(field, *trailers, /*trailers=*/true, &bytes);
  if (bytes.size() <= kMaxMetadataBytes) return bytes;
  return Status(rpc::STATUS_SERIALIZE_RESPONSE,
                fmt::format("{} bytes of response metadata exceed the limit of {}", bytes.size(),
                            kMaxMetadataBytes));
}

Status ReadResponseMetadata(uint32_t field, std::string_view bytes,
                            std::unique_ptr<ResponseMetadata>* metadata) {
  if (bytes.empty()) return {};
  *metadata = std::make_unique<ResponseMetadata>();
  if (ReadEntries(field, bytes, &(*metadata)->headers, &(*metadata)->trailers)) return {};
  return Status(rpc::STATUS_PARSE_RESPONSE, "the response metadata is malformed");
}

}  // namespace flare::internal
