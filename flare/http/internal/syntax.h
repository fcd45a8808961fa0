// The small pieces of HTTP's grammar (RFC 9110, section 5) that several files need.
#pragma once

#include <algorithm>
#include <string_view>

#include "flare/base/internal/text.h"

namespace flare::internal {

constexpr char ToLower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c | 0x20) : c; }

// Whether `c` may be part of a method or of a field's name.
constexpr bool IsTokenChar(char c) {
  return (ToLower(c) >= 'a' && ToLower(c) <= 'z') || (c >= '0' && c <= '9') ||
         std::string_view("-!#$%&'*+.^_`|~").find(c) != std::string_view::npos;
}

// Whether `c` may be part of a field's value: all but the control characters.
constexpr bool IsValueChar(char c) {
  return (static_cast<unsigned char>(c) >= ' ' && c != '\x7F') || c == '\t';
}

// Out of line, or each function that compares names would pay for this loop's registers.
[[gnu::noinline]] inline bool AreEqualInLowerCase(std::string_view a, std::string_view same_size) {
  return std::equal(a.begin(), a.end(), same_size.begin(),
                    [](char x, char y) { return ToLower(x) == ToLower(y); });
}

// Most peers spell names as we do.
[[gnu::always_inline]] inline bool EqualsIgnoringCase(std::string_view a, std::string_view b) {
  return a.size() == b.size() && (a == b || AreEqualInLowerCase(a, b));
}

// To HTTP, a stray CR or LF is an error and no white space.
constexpr std::string_view TrimBlanks(std::string_view text) {
  return Trim(text, [](char c) { return c == ' ' || c == '\t'; });
}

// Whether a comma-separated list has `token`, in any case.
inline bool ListHas(std::string_view list, std::string_view token) {
  while (!list.empty()) {
    if (EqualsIgnoringCase(TrimBlanks(TakeUntil(&list, ',')), token)) return true;
  }
  return false;
}

}  // namespace flare::internal
