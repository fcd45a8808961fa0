#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "flare/base/internal/text.h"

namespace flare::internal {

// Decodes a name or a value in a query. As browsers do, it takes '+' for a space.
inline std::string DecodeFormText(std::string_view text) {
  std::string spaced(text);
  std::replace(spaced.begin(), spaced.end(), '+', ' ');
  return PercentDecode(spaced);
}

}  // namespace flare::internal
