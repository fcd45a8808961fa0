#pragma once

#include <string>
#include <string_view>

namespace flare::internal {

// Valid UTF-8 on one line, which cannot steer a terminal: other bytes become \xNN.
std::string ToPrintable(std::string_view text);

}  // namespace flare::internal
