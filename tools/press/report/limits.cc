#include "tools/press/report/limits.h"

#include <algorithm>
#include <array>
#include <optional>

#include "tools/press/report/result.h"
#include "tools/press/text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

using Figure = Limit::Figure;

struct Spelling {
  std::string_view name;
  char relation;
  std::optional<double> (*parse)(std::string_view);
  std::string (*format)(double);
  std::string_view example;
};

// In the order of Figure.
constexpr std::array<Spelling, 7> kSpellings = {{
    {"max", '<', ParseMicros, FormatMicros, "10ms"},
    {"avg", '<', ParseMicros, FormatMicros, "10ms"},
    {"errors", '<', ParsePercent, FormatPercent, "0.1%"},
    {"cpu", '<', ParsePercent, FormatPercent, "70%"},
    {"memory", '<', ParseBytes, FormatBytes, "500MB"},
    {"qps", '>', ParseNumber, FormatRate, "1000"},
    {"kept_up", '>', ParsePercent, FormatPercent, "95%"},
}};

const Spelling& SpellingOf(Figure figure) { return kSpellings[static_cast<size_t>(figure)]; }

// p99.9, or p999 as the JSON spells it.
std::optional<double> ParsePercentile(std::string name) {
  if (!name.starts_with('p')) return std::nullopt;
  if (name.starts_with("p999")) name.insert(3, 1, '.');
  const std::optional<double> percent = ParseNumber(name.substr(1));
  return percent > 0 && percent <= 100 ? percent : std::nullopt;
}

Expected<Limit> ParseFigure(const std::string& name) {
  if (const auto percent = ParsePercentile(name)) return Limit{Figure::kPercentile, 0, *percent};
  std::vector<std::string> names = {"p50", "p99", "p99.9"};
  for (size_t i = 0; i < kSpellings.size(); ++i) {
    if (name == kSpellings[i].name) return Limit{static_cast<Figure>(i), 0, 100};
    names.emplace_back(kSpellings[i].name);
  }
  return Refusal("--limits: there is no figure \"{}\"; {}", name, NearestNames(name, names));
}

Expected<Limit> ParseLimit(std::string_view text) {
  const size_t relation = text.find_first_of("<>");
  if (relation == text.npos) {
    return Refusal("--limits: \"{}\" is no limit; write them in quotes: 'p99<=10ms,cpu<=70%'",
                   text);
  }
  const std::string name = Lowercase(Trim(text.substr(0, relation)));
  auto limit = ParseFigure(name);
  if (!limit) return limit;
  const Spelling& spelling = SpellingOf(limit->figure);
  std::string_view bound_text = text.substr(relation + 1);
  if (bound_text.starts_with('=')) bound_text.remove_prefix(1);
  const std::optional<double> bound = spelling.parse(bound_text);
  if (!bound || text[relation] != spelling.relation) {
    return Refusal("--limits: cannot read \"{}\"; write it like {}{}={}", text, name,
                   spelling.relation, spelling.example);
  }
  limit->bound = *bound;
  return limit;
}

std::optional<double> Measure(const Limit& limit, const Result& result) {
  if (result.sent() == 0 || (limit.NeedsServer() && !result.has_server())) return std::nullopt;
  switch (limit.figure) {
    case Figure::kPercentile:
      return ToMicros(Restore(result.latency_histogram()).Percentile(limit.percentile));
    case Figure::kAverage:
      return result.latency_us().avg();
    case Figure::kErrors:
      return ErrorPercent(result);
    case Figure::kCpu:
      return result.server().cpu_percent();
    case Figure::kMemory:
      return result.server().memory_bytes();
    case Figure::kQps:
      return result.qps();
    case Figure::kKeptUp:
      return 100 * result.ended_in_window() / result.sent();
  }
  return std::nullopt;
}

Check Hold(const Limit& limit, const Result& result) {
  constexpr double kTiny = 1e-9;  // Stands in for a divisor of 0: JSON has no infinity.
  const Spelling& spelling = SpellingOf(limit.figure);
  const bool is_percentile = limit.figure == Figure::kPercentile && limit.percentile < 100;
  const std::string name =
      is_percentile ? fmt::format("p{:g}", limit.percentile) : std::string(spelling.name);
  const std::optional<double> value = Measure(limit, result);

  Check check;
  check.set_limit(fmt::format("{} {}= {}", name, spelling.relation, spelling.format(limit.bound)));
  check.set_measured(value ? spelling.format(*value) : "not measured");
  check.set_passed(false);
  if (value) {
    const auto [lower, upper] =
        spelling.relation == '<' ? std::pair(*value, limit.bound) : std::pair(limit.bound, *value);
    check.set_passed(lower <= upper);
    check.set_used(lower / std::max(upper, kTiny));
  }
  return check;
}

}  // namespace

Expected<std::vector<Limit>> ParseLimits(std::string_view list) {
  std::vector<Limit> limits;
  for (const std::string& text : ListItems(list)) {
    const auto limit = ParseLimit(text);
    if (!limit) return limit.error();
    limits.push_back(*limit);
  }
  return limits;
}

void ApplyLimits(const std::vector<Limit>& limits, Result& result) {
  result.clear_checks();
  for (const Limit& limit : limits) *result.add_checks() = Hold(limit, result);
}

}  // namespace flare::press
