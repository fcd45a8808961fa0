// Taking the user's words apart, refusing them, and making a stranger's words safe to show.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/base/expected.h"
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

// Why press cannot do as it was asked, in words for the user. The code means nothing.
template <class... Args>
Status Refusal(fmt::format_string<Args...> format, Args&&... args) {
  return Status(1, fmt::format(format, std::forward<Args>(args)...));
}

// The index of the method that `name` means: its whole name, or an end of that which only it has.
// "pkg.Service/Method" will do for "pkg.Service.Method". `where` is for the refusal.
Expected<size_t> FindMethodName(std::string_view name, const std::vector<std::string>& methods,
                                std::string_view where = "among those called");

}  // namespace flare::press
