// Taking the user's words apart, and making a stranger's words safe to show.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace flare::press {

std::string_view Trim(std::string_view text);
std::string Lowercase(std::string_view text);

// The pieces between separators, trimmed, without the empty ones.
std::vector<std::string> Split(std::string_view text, char separator);

// As ToPrintable makes it, and safe in the text or a quoted attribute of HTML and SVG.
std::string EscapeMarkup(std::string_view text);

// "the nearest are a, b, c", for a `name` that is none of `names`.
std::string NearestNames(std::string_view name, std::vector<std::string> names);

}  // namespace flare::press
