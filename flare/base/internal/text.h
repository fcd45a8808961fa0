// Taking text apart, escaping it, and reading it from files. Text is UTF-8 throughout.
#pragma once

#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/expected.h"

namespace flare::internal {

// Removes from `text` all up to and including the first `separator`, and returns what preceded it.
constexpr std::string_view TakeUntil(std::string_view* text, char separator) {
  const std::string_view front = text->substr(0, text->find(separator));
  text->remove_prefix(front.size() + (front.size() != text->size() ? 1 : 0));
  return front;
}

// One piece more than there are separators, so some may be empty.
std::vector<std::string_view> Split(std::string_view text, char separator);

constexpr std::string_view Trim(std::string_view text, auto is_space) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

constexpr std::string_view Trim(std::string_view text) {
  return Trim(text, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
}

// Nothing unless all of `text` is a decimal number that fits. Flattened, so that from_chars
// is compiled for base 10 alone.
template <class Number>
[[gnu::flatten]] inline std::optional<Number> ParseDecimal(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// Fit for an HTTP field: escapes '%', all but printable ASCII, and a space at either end.
std::string PercentEncode(std::string_view text);
// A '%' without two hex digits stands for itself.
std::string PercentDecode(std::string_view text);

bool IsUtf8(std::string_view bytes);
// Never cuts within a character.
std::string_view Truncate(std::string_view text, size_t max_bytes);
// Valid UTF-8 on one line, which cannot steer a terminal: other bytes become \xNN.
std::string ToPrintable(std::string_view bytes);

// Without a byte order mark. Fails with EINVAL if the bytes begin as UTF-16 or binary data does.
Expected<std::string_view> AsText(std::string_view bytes);

// Blocks its thread until the file, pipe or device ends. A failure names `path` and the cause, and
// its code is an errno.
Expected<std::string> ReadFile(const std::string& path, size_t max_mib);
// The same for a file that a person saved: in UTF-8, or in UTF-16 with a byte order mark.
Expected<std::string> ReadTextFile(const std::string& path, size_t max_mib);

}  // namespace flare::internal
