#include "tools/press/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace flare::press {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// People leave out the leading parts of a dotted name, and that is no mistake.
size_t NameDistance(std::string_view typed, std::string_view name) {
  const size_t whole = EditDistance(typed, name);
  const size_t dot = name.find('.');
  return dot == name.npos ? whole : std::min(whole, NameDistance(typed, name.substr(dot + 1)));
}

}  // namespace

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

std::vector<std::string> ListItems(std::string_view list) {
  std::vector<std::string> items;
  for (const std::string_view piece : internal::Split(list, ',')) {
    if (!Trim(piece).empty()) items.emplace_back(Trim(piece));
  }
  return items;
}

std::string EscapeMarkup(std::string_view text) {
  std::string escaped;
  for (const char c : ToPrintable(text)) {
    if (std::string_view("&<>\"'").find(c) == std::string_view::npos) {
      escaped += c;
    } else {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    }
  }
  return escaped;
}

std::string NearestNames(std::string_view name, std::vector<std::string> names) {
  constexpr size_t kShown = 3;
  if (names.empty()) return "there are none";
  std::vector<std::pair<size_t, std::string>> ranked;
  ranked.reserve(names.size());
  for (std::string& candidate : names) {
    const size_t distance = NameDistance(Lowercase(name), Lowercase(candidate));
    ranked.emplace_back(distance, std::move(candidate));
  }
  std::sort(ranked.begin(), ranked.end());
  std::string text =
      (ranked.size() == 1 ? "the only one is " : "the nearest are ") + ranked[0].second;
  for (size_t i = 1; i < std::min(kShown, ranked.size()); ++i) text += ", " + ranked[i].second;
  return text;
}

Expected<size_t> FindMethodName(std::string_view name, const std::vector<std::string>& methods,
                                std::string_view where) {
  std::string dotted(name);
  std::ranges::replace(dotted, '/', '.');
  if (dotted.starts_with('.')) dotted.erase(0, 1);

  size_t found = 0;
  std::vector<std::string> matches;
  for (size_t i = 0; i < methods.size(); ++i) {
    if (methods[i] == name || methods[i] == dotted) return i;
    if (!methods[i].ends_with("." + dotted)) continue;
    found = i;
    matches.push_back(methods[i]);
  }
  if (matches.size() == 1) return found;
  if (matches.empty()) {
    return Refusal("there is no method \"{}\" {}; {}", name, where, NearestNames(dotted, methods));
  }
  return Refusal("several methods are called \"{}\"; {}", name, NearestNames(dotted, matches));
}

}  // namespace flare::press
