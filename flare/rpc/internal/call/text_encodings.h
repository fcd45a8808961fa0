// Messages as JSON (protobuf's standard mapping) and in protobuf's text format.
#pragma once

#include <string>
#include <string_view>

#include "flare/base/status.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace flare::internal {

// Levels of brackets in either encoding. Protobuf's parsers recurse, and a fiber's stack is small.
inline constexpr int kMaxTextNesting = 64;

// Each replaces its output. A failure has the code EINVAL and a short message that names the field
// or the place at fault, and logs nothing. String fields must hold UTF-8. The input is UTF-8, with
// or without a byte order mark.
Status ParseJson(std::string_view json, google::protobuf::Message* message);
Status ParseJsonIgnoringUnknown(std::string_view json, google::protobuf::Message* message);
Status ParseText(std::string_view text, google::protobuf::Message* message);
Status PrintJson(const google::protobuf::Message& message, std::string* json);
Status PrintJsonWithProtoNames(const google::protobuf::Message& message, std::string* json);
Status PrintText(const google::protobuf::Message& message, std::string* text);

// A JSON string, with its quotes. Text that is not UTF-8 is first made printable.
std::string QuoteJson(std::string_view text);

}  // namespace flare::internal
