#include "flare/rpc/protocol/internal/flare/metadata.h"

#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/protocol/internal/proto_wire.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr uint32_t kEntry = 1;
enum EntryField { kName = 1, kValue = 2 };

bool ReadEntry(std::string_view bytes, HttpHeaders* metadata) {
  std::string_view name;
  std::string_view value;
  FieldReader reader(bytes);
  while (reader.Next()) {
    if (reader.field() == kName) name = reader.bytes();
    if (reader.field() == kValue) value = reader.bytes();
  }
  if (!reader.ok() || name.empty()) return false;
  if (!IsReservedMetadataName(name)) metadata->Append(name, value);
  return true;
}

}  // namespace

std::string WriteFlareMetadata(const HttpHeaders& metadata) {
  std::string bytes;
  for (const HttpHeaders::Field& field : metadata) {
    const size_t used = bytes.size();
    bytes.resize(used + 3 * FieldWriter::kMaxOverhead + field.name.size() + field.value.size());
    FieldWriter writer(bytes.data() + used);
    writer.Nested(kEntry, [&] {
      writer.Bytes(kName, field.name);
      writer.Bytes(kValue, field.value);
    });
    bytes.resize(writer.end() - bytes.data());
  }
  return bytes;
}

Status ReadFlareMetadata(std::string_view bytes, HttpHeaders* metadata) {
  FieldReader reader(bytes);
  bool ok = true;
  while (ok && reader.Next()) ok = reader.field() != kEntry || ReadEntry(reader.bytes(), metadata);
  return ok && reader.ok() ? Status()
                           : Status(rpc::STATUS_PARSE_REQUEST, "the metadata is malformed");
}

}  // namespace flare::internal
