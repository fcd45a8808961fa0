// Taking the user's words apart, and making a stranger's words safe to show.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "flare/base/internal/text.h"

namespace flare::press {

using internal::ToPrintable;
using internal::Trim;

std::string Lowercase(std::string_view text);

// What lies between the commas, trimmed, without the empty items.
std::vector<std::string> ListItems(std::string_view list);

// As ToPrintable makes it, and safe in the text or a quoted attribute of HTML and SVG.
std::string EscapeMarkup(std::string_view text);

// "the nearest are a, b, c", for a `name` that is none of `names`.
std::string NearestNames(std::string_view name, std::vector<std::string> names);

}  // namespace flare::press
