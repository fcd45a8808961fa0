#include "flare/http/headers.h"

#include <utility>

#include "flare/http/internal/syntax.h"

namespace flare {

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
  std::string line;  // Built apart, as the arguments may be views of this object.
  line.reserve(name.size() + value.size() + 4);
  for (const char c : name) line += internal::IsTokenChar(c) ? c : '_';
  line += ": ";
  for (const char c : value) line += internal::IsValueChar(c) ? c : ' ';
  line += "\r\n";
  if (lines_.empty()) return lines_.swap(line);
  lines_ += line;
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
