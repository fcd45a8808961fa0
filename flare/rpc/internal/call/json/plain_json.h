// A quick way between messages and the JSON that programs ordinarily write. Protobuf's own takes
// ten times the CPU of a binary call.
//
// Protobuf still defines the mapping. Where these succeed, they give exactly its result. They never
// judge: at anything that is wrong, or merely unusual, they return false and leave the whole
// message to protobuf. That includes Any, Struct, Value, FieldMask, groups and extensions.
#pragma once

#include <google/protobuf/descriptor.h>

#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace flare::internal {

// The output must be empty. After a false, it may hold anything.
bool ParsePlainJson(std::string_view json, bool ignore_unknown, google::protobuf::Message* message);
bool PrintPlainJson(const google::protobuf::Message& message, bool proto_names, std::string* json);

// Whether `text` is all ASCII that stands for itself in a JSON string.
bool NeedsNoJsonEscape(std::string_view text);

// For the parser and the printer.

inline constexpr int kMaxPlainJsonNesting = 30;  // Of messages, which take up to two brackets each.

// How JSON spells a message.
enum class JsonForm : uint8_t { kObject, kOnlyField, kTimestamp, kDuration, kUnusual };

inline JsonForm JsonFormOf(const google::protobuf::Descriptor& type) {
  using google::protobuf::Descriptor;
  switch (type.well_known_type()) {
    case Descriptor::WELLKNOWNTYPE_UNSPECIFIED:
      return JsonForm::kObject;
    case Descriptor::WELLKNOWNTYPE_BOOLVALUE:
    case Descriptor::WELLKNOWNTYPE_BYTESVALUE:
    case Descriptor::WELLKNOWNTYPE_DOUBLEVALUE:
    case Descriptor::WELLKNOWNTYPE_FLOATVALUE:
    case Descriptor::WELLKNOWNTYPE_INT32VALUE:
    case Descriptor::WELLKNOWNTYPE_INT64VALUE:
    case Descriptor::WELLKNOWNTYPE_STRINGVALUE:
    case Descriptor::WELLKNOWNTYPE_UINT32VALUE:
    case Descriptor::WELLKNOWNTYPE_UINT64VALUE:
      return JsonForm::kOnlyField;
    case Descriptor::WELLKNOWNTYPE_TIMESTAMP:
      return JsonForm::kTimestamp;
    case Descriptor::WELLKNOWNTYPE_DURATION:
      return JsonForm::kDuration;
    default:
      return JsonForm::kUnusual;
  }
}

inline bool IsJsonNull(const google::protobuf::EnumDescriptor& type) {
  return type.full_name() == "google.protobuf.NullValue";
}

}  // namespace flare::internal
