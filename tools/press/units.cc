#include "tools/press/units.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <initializer_list>

#include "flare/base/internal/text.h"
#include "tools/press/text.h"

namespace flare::press {
namespace {

struct Unit {
  std::string_view name;
  double size;
};

std::string ThreeDigits(double value) {
  return fmt::format("{:.{}f}", value, value >= 99.95 || value == 0 ? 0 : value >= 9.995 ? 1 : 2);
}

// `units` go from largest to smallest.
std::string FormatIn(std::initializer_list<Unit> units, double value) {
  const Unit* unit = units.begin();
  while (unit + 1 != units.end() && value < unit->size * 0.9995) ++unit;
  return fmt::format("{} {}", ThreeDigits(value / unit->size), unit->name);
}

std::optional<double> ParseIn(std::initializer_list<Unit> units, std::string_view text) {
  text = Trim(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || number < 0) return std::nullopt;
  const std::string name = Lowercase(Trim(text.substr(end - text.data())));
  if (name.empty() && number == 0) return 0;
  for (const Unit& unit : units) {
    if (name == unit.name && std::isfinite(number * unit.size)) return number * unit.size;
  }
  return std::nullopt;
}

template <class Number>
std::optional<Number> ParseWhole(std::string_view text) {
  const std::optional<Number> number = internal::ParseDecimal<Number>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

}  // namespace

std::string FormatCount(double count) {
  std::string text = fmt::format("{:.0f}", count);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string FormatRate(double per_second) {
  return (per_second < 99.95 ? ThreeDigits(per_second) : FormatCount(per_second)) + "/s";
}

std::string FormatMicros(double us) { return FormatIn({{"s", 1e6}, {"ms", 1e3}, {"us", 1}}, us); }

std::string FormatBytes(double bytes) {
  if (bytes < 1000) return fmt::format("{:.0f} B", bytes);
  return FormatIn({{"GB", 1e9}, {"MB", 1e6}, {"kB", 1e3}}, bytes);
}

std::string FormatPercent(double percent) {
  // A few errors in millions of calls must not read as none.
  return percent < 1 ? fmt::format("{:.3g}%", percent) : fmt::format("{:.1f}%", percent);
}

std::optional<double> ParseNumber(std::string_view text) {
  return ParseIn({{"", 1}, {"k", 1e3}, {"m", 1e6}}, text);
}

std::optional<double> ParseMicros(std::string_view text) {
  return ParseIn({{"us", 1}, {"µs", 1}, {"ms", 1e3}, {"s", 1e6}}, text);
}

std::optional<double> ParseBytes(std::string_view text) {
  return ParseIn({{"", 1},
                  {"b", 1},
                  {"k", 1e3},
                  {"kb", 1e3},
                  {"m", 1e6},
                  {"mb", 1e6},
                  {"g", 1e9},
                  {"gb", 1e9},
                  {"kib", 0x1p10},
                  {"mib", 0x1p20},
                  {"gib", 0x1p30}},
                 text);
}

std::optional<double> ParsePercent(std::string_view text) { return ParseIn({{"%", 1}}, text); }

std::optional<double> ParseWeight(std::string_view text) {
  constexpr double kMaxWeight = 1e12;  // So that no sum of weights overflows.
  const std::optional<double> weight = ParseNumber(text);
  return weight <= kMaxWeight ? weight : std::nullopt;
}

std::optional<double> ParseSignedNumber(std::string_view text) { return ParseWhole<double>(text); }

std::optional<int64_t> ParseInteger(std::string_view text) { return ParseWhole<int64_t>(text); }

}  // namespace flare::press
