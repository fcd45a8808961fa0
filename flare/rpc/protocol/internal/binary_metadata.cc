#include "flare/rpc/protocol/internal/binary_metadata.h"

#include <fmt/core.h>

#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/protocol/internal/google_status.h"
#include "flare/rpc/protocol/internal/proto_wire.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

enum EntryField { kName = 1, kValue = 2, kIsTrailer = 1000 };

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

struct Entry {
  std::string_view name;
  std::string_view value;
  bool is_trailer = false;
};

// False if one is malformed.
bool ForEachEntry(uint32_t field, std::string_view bytes, auto take) {
  FieldReader entries(bytes);
  while (entries.Next()) {
    if (entries.field() != field) continue;
    Entry entry;
    FieldReader reader(entries.bytes());
    while (reader.Next()) {
      if (reader.field() == kName) entry.name = reader.bytes();
      if (reader.field() == kValue) entry.value = reader.bytes();
      if (reader.field() == kIsTrailer) entry.is_trailer = reader.number() != 0;
    }
    if (!reader.ok() || entry.name.empty()) return false;
    take(entry);
  }
  return entries.ok();
}

}  // namespace

std::string WriteRequestMetadata(uint32_t field, const HttpHeaders& metadata) {
  std::string bytes;
  WriteEntries(field, metadata, /*trailers=*/false, &bytes);
  return bytes;
}

void ReadRequestMetadata(uint32_t field, std::string_view bytes, ServerCall& call) {
  const auto take = [&](const Entry& entry) { call.AddMetadata(entry.name, entry.value); };
  if (ForEachEntry(field, bytes, take)) return;
  call.Fail(Status(rpc::STATUS_PARSE_REQUEST, "the metadata is malformed"));
}

Expected<std::string, Status> WriteResponseMetadata(uint32_t field, const HttpHeaders* headers,
                                                    const HttpHeaders* trailers,
                                                    const Status& status) {
  std::string bytes;
  if (headers) WriteEntries(field, *headers, /*trailers=*/false, &bytes);
  if (trailers) WriteEntries(field, *trailers, /*trailers=*/true, &bytes);
  if (bytes.size() > kMaxMetadataBytes) {
    return Status(rpc::STATUS_SERIALIZE_RESPONSE,
                  fmt::format("{} bytes of response metadata exceed the limit of {}", bytes.size(),
                              kMaxMetadataBytes));
  }
  if (!status.details().empty()) {
    HttpHeaders details;
    details.Append(kRpcErrorDetails, EncodeDetails(status));
    WriteEntries(field, details, /*trailers=*/true, &bytes);
  }
  return bytes;
}

Status ReadResponseMetadata(uint32_t field, std::string_view bytes,
                            std::unique_ptr<ResponseMetadata>* metadata, Status* status) {
  if (bytes.empty()) return {};
  ResponseMetadata& read = *(*metadata = std::make_unique<ResponseMetadata>());
  std::string_view details;
  const auto take = [&](const Entry& entry) {
    if (!IsReservedMetadataName(entry.name)) {
      (entry.is_trailer ? read.trailers : read.headers).Append(entry.name, entry.value);
    } else if (entry.name == kRpcErrorDetails) {
      details = entry.value;
    }
  };
  if (!ForEachEntry(field, bytes, take)) {
    return Status(rpc::STATUS_PARSE_RESPONSE, "the response metadata is malformed");
  }
  DecodeDetails(details, status);
  return {};
}

}  // namespace flare::internal
