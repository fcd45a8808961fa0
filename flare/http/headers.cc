#include "flare/http/headers.h"

#include <algorithm>
#include <array>
#include <utility>

#include "flare/http/internal/syntax.h"

namespace flare {
namespace {

// What each byte becomes in a name.
constexpr auto kNameChars = [] {
  std::array<char, 256> chars{};
  for (size_t i = 0; i != chars.size(); ++i) {
    chars[i] = internal::IsTokenChar(static_cast<char>(i)) ? static_cast<char>(i) : '_';
  }
  return chars;
}();

char ToValueChar(char c) { return internal::IsValueChar(c) ? c : ' '; }

}  // namespace

using internal::EqualsIgnoringCase;

HttpHeaders::Iterator::Iterator(std::string_view lines) {
  if (lines.empty()) return;
  field_.name = internal::TakeUntil(&lines, ':');
  field_.value = internal::TrimBlanks(internal::TakeUntil(&lines, '\r'));
  rest_ = lines.substr(1);
}

std::optional<std::string_view> HttpHeaders::TryGet(std::string_view name) const {
  for (const Field& field : *this) {
    if (EqualsIgnoringCase(field.name, name)) return field.value;
  }
  return std::nullopt;
}

std::vector<std::string_view> HttpHeaders::TryGetMultiple(std::string_view name) const {
  std::vector<std::string_view> values;
  for (const Field& field : *this) {
    if (EqualsIgnoringCase(field.name, name)) values.push_back(field.value);
  }
  return values;
}

void HttpHeaders::Set(std::string_view name, std::string_view value) {
  if (!contains(name)) return Append(name, value);
  HttpHeaders changed = *this;  // The arguments may be views of this object.
  changed.Remove(name);
  changed.Append(name, value);
  *this = std::move(changed);
}

void HttpHeaders::Append(std::string_view name, std::string_view value) {
  if (name.empty()) name = "_";
  const size_t start = lines_.size();
  const size_t end = start + name.size() + value.size() + 4;
  // The arguments may be views of lines_, which must not move until they have been copied.
  std::string larger;
  const bool grows = end > lines_.capacity();
  if (grows) {
    larger.reserve(std::max(end, 2 * start));
    larger = lines_;
  }
  std::string& lines = grows ? larger : lines_;
  lines.resize(end);
  char* out = lines.data() + start;
  for (const char c : name) *out++ = kNameChars[static_cast<unsigned char>(c)];
  out = std::copy_n(": ", 2, out);
  out = internal::IsValue(value) ? std::ranges::copy(value, out).out
                                 : std::ranges::transform(value, out, ToValueChar).out;
  std::copy_n("\r\n", 2, out);
  if (grows) lines_.swap(larger);
}

bool HttpHeaders::Remove(std::string_view name) {
  std::string kept;
  for (Iterator field = begin(); field != end(); ++field) {
    if (!EqualsIgnoringCase(field->name, name)) kept.append(field->name.data(), field.rest_.data());
  }
  lines_.swap(kept);
  return lines_.size() != kept.size();
}

}  // namespace flare
