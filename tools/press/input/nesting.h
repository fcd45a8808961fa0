// The limit on how deep an input may nest. protobuf's parsers of JSON and of .proto files take time
// or stack out of all proportion on deeper ones, so it is checked before they see the text.
#pragma once

#include <cstddef>
#include <string_view>

#include "tools/press/text.h"

namespace flare::press {

inline constexpr int kMaxNesting = 100;  // What protobuf allows a message.

// The length of the JSON value that `text` starts with. It checks only that the value ends, and its
// nesting.
Expected<size_t> MeasureJsonValue(std::string_view text);

Status CheckProtoNesting(std::string_view text);

}  // namespace flare::press
