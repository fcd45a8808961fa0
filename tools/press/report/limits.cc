#include "tools/press/report/limits.h"

#include <algorithm>
#include <array>

#include "tools/press/report/result.h"
#include "tools/press/text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

using Figure = Limit::Figure;
using Times = Limit::Times;

struct Spelling {
  std::string_view name;
  char relation;
  std::optional<double> (*parse)(std::string_view);
  std::string (*format)(double);
  std::string_view example;
};

// In the order of Figure.
constexpr std::array<Spelling, 10> kSpellings = {{
    {"max", '<', ParseMicros, FormatMicros, "10ms"},
    {"avg", '<', ParseMicros, FormatMicros, "10ms"},
    {"errors", '<', ParsePercent, FormatPercent, "0.1%"},
    {"qps", '>', ParseNumber, FormatRate, "1000"},
    {"messages", '>', ParseNumber, FormatRate, "1000"},
    {"kept_up", '>', ParsePercent, FormatPercent, "95%"},
    {"cpu", '<', ParsePercent, FormatPercent, "70%"},
    {"memory", '<', ParseBytes, FormatBytes, "500MB"},
    {"recovery", '<', ParseMicros, FormatMicros, "2s"},
    {"capacity", '>', ParseNumber, FormatRate, "1000"},
}};

// In the order of Times.
constexpr std::array<std::string_view, 3> kTimesPrefixes = {"", "first_", "gap_"};

const Spelling& SpellingOf(Figure figure) { return kSpellings[static_cast<size_t>(figure)]; }

// p99.9, or p999 as the JSON spells it.
std::optional<double> ParsePercentile(std::string name) {
  if (!name.starts_with('p')) return std::nullopt;
  if (name.starts_with("p999")) name.insert(3, 1, '.');
  const std::optional<double> percent = ParseNumber(name.substr(1));
  return percent > 0 && percent <= 100 ? percent : std::nullopt;
}

// A sign makes it relative.
bool ReadBound(std::string_view text, Limit& limit) {
  limit.relative = text.starts_with('+') || text.starts_with('-');
  const std::optional<double> bound =
      limit.relative ? ParsePercent(text.substr(1)) : SpellingOf(limit.figure).parse(text);
  limit.bound = (text.starts_with('-') ? -1 : 1) * bound.value_or(0);
  return bound.has_value();
}

Expected<Limit> ParseLimit(std::string_view text) {
  const size_t relation = text.find_first_of("<>");
  if (relation == text.npos) {
    return Refusal("--limits: \"{}\" is no limit; write them in quotes: 'p99<=10ms,cpu<=70%'",
                   text);
  }
  const size_t start = text.substr(0, relation).rfind(':') + 1;  // 0 if there is none.
  const std::string name = Lowercase(Trim(text.substr(start, relation - start)));
  auto limit = ParseFigure(name);
  if (!limit) return limit;
  if (start > 0) limit->method = Trim(text.substr(0, start - 1));
  if (!limit->method.empty() && limit->figure >= Figure::kCpu) {
    return Refusal("--limits: {} is a figure of the whole run, and not of {}", name, limit->method);
  }
  const Spelling& spelling = SpellingOf(limit->figure);
  std::string_view bound = text.substr(relation + 1);
  if (bound.starts_with('=')) bound.remove_prefix(1);
  if (ReadBound(Trim(bound), *limit) && text[relation] == spelling.relation) return limit;
  return Refusal(
      "--limits: cannot read \"{0}\"; write it like {1}{2}={3}, or for compare {1}{2}={4}", text,
      name, spelling.relation, spelling.example, limit->IsUpper() ? "+20%" : "-5%");
}

std::optional<double> MeasureTime(const Limit& limit, const Result& part) {
  const Streams& streams = part.streams();
  const Histogram times = Restore(limit.times == Times::kLatency ? part.latency_histogram()
                                  : limit.times == Times::kGap   ? streams.gap_histogram()
                                                                 : streams.first_histogram());
  return OnlyIf(times.count() > 0, limit.figure == Figure::kAverage
                                       ? Summarize(times).avg()
                                       : ToMicros(times.Percentile(limit.percentile)));
}

std::optional<double> MeasureRecovery(const Result& run) {
  std::optional<double> longest_us;
  for (const Result& stage : run.stages()) {
    if (!stage.has_recovery()) continue;
    if (!stage.recovery().has_after_s()) return std::nullopt;
    longest_us = std::max(longest_us.value_or(0), 1e6 * stage.recovery().after_s());
  }
  return longest_us;
}

// A whole run like that never passes. Nor may one method's limit, by how fast it fails.
bool OnlyFails(const Limit& limit, const Result& run) {
  const Result* method = limit.method.empty() ? nullptr : PartOf(limit, run);
  return method && method->failed() > 0 && method->ok() == 0 && limit.figure != Figure::kErrors;
}

std::string WhyNotMeasured(const Limit& limit, const Result& run) {
  if (OnlyFails(limit, run)) return "no call succeeded";
  if (limit.figure != Figure::kRecovery) return "not measured";
  const bool spiked = std::ranges::any_of(run.stages(), &Result::has_recovery);
  if (spiked) return "it did not recover";
  return run.interrupted() ? "not measured" : "not measured: no steady stage follows a spike";
}

}  // namespace

bool Limit::IsUpper() const { return SpellingOf(figure).relation == '<'; }

Expected<Limit> ParseFigure(std::string_view name) {
  size_t times = kTimesPrefixes.size() - 1;
  while (!name.starts_with(kTimesPrefixes[times])) --times;
  const std::string rest(name.substr(kTimesPrefixes[times].size()));
  if (const auto percent = ParsePercentile(rest)) {
    return Limit{Figure::kPercentile, 0, *percent, static_cast<Times>(times)};
  }
  std::vector<std::string> names = {"p50", "p99", "p99.9", "first_p99", "gap_p99"};
  for (size_t i = 0; i < kSpellings.size(); ++i) {
    const auto figure = static_cast<Figure>(i);
    if (rest == kSpellings[i].name && (times == 0 || figure <= Figure::kAverage)) {
      return Limit{figure, 0, 100, static_cast<Times>(times)};
    }
    names.emplace_back(kSpellings[i].name);
  }
  return Refusal("--limits: there is no figure \"{}\"; {}", name, NearestNames(name, names));
}

Expected<std::vector<Limit>> ParseLimits(std::string_view list) {
  std::vector<Limit> limits;
  for (const std::string& text : ListItems(list)) {
    const auto limit = ParseLimit(text);
    if (!limit) return limit.error();
    limits.push_back(*limit);
  }
  return limits;
}

Status CheckMethods(const std::vector<Limit>& limits, const std::vector<std::string>& methods) {
  for (const Limit& limit : limits) {
    if (limit.method.empty()) continue;
    if (methods.empty()) return Refusal("--limits: a result has no figures by method");
    const auto index = FindMethodName(limit.method, methods);
    if (!index) return Refusal("--limits: {}", index.error().message());
  }
  return {};
}

void AddUnlessGiven(const Limit& implied, std::vector<Limit>& limits) {
  const auto covers = [&](const Limit& given) {
    return given.figure == implied.figure && given.method.empty();
  };
  if (std::ranges::none_of(limits, covers)) limits.push_back(implied);
}

std::string Describe(const Limit& limit) {
  const Spelling& spelling = SpellingOf(limit.figure);
  const bool is_percentile = limit.figure == Figure::kPercentile && limit.percentile < 100;
  return fmt::format(
      "{}{}{}{} {}= {}", limit.method, limit.method.empty() ? "" : ": ",
      kTimesPrefixes[static_cast<size_t>(limit.times)],
      is_percentile ? fmt::format("p{:g}", limit.percentile) : std::string(spelling.name),
      spelling.relation,
      limit.relative ? fmt::format("{:+g}%", limit.bound) : spelling.format(limit.bound));
}

std::optional<Figure> FigureOf(std::string_view description) {
  const std::string_view rest = Trim(description.substr(description.rfind(':') + 1));
  const auto limit = ParseFigure(rest.substr(0, rest.find(' ')));
  return limit ? std::optional(limit->figure) : std::nullopt;
}

std::string FormatFigure(const Limit& limit, double value) {
  const bool is_cpu_time = limit.figure == Figure::kCpu && limit.relative;
  return is_cpu_time ? FormatMicros(value) : SpellingOf(limit.figure).format(value);
}

const Result* PartOf(const Limit& limit, const Result& run) {
  if (limit.method.empty()) return &run;
  const auto index = FindMethodName(limit.method, MethodNames(run));
  return index ? MethodsOf(run)[*index] : nullptr;
}

std::optional<double> Measure(const Limit& limit, const Result& run) {
  const Result* part = PartOf(limit, run);
  if (part == nullptr || OnlyFails(limit, run)) return std::nullopt;
  const bool has_calls = part->sent() > 0;
  switch (limit.figure) {
    case Figure::kPercentile:
    case Figure::kAverage:
      return MeasureTime(limit, *part);
    case Figure::kErrors:
      return OnlyIf(has_calls, ErrorPercent(*part));
    case Figure::kQps:
      return OnlyIf(has_calls, part->qps());
    case Figure::kMessages:
      return OnlyIf(part->has_streams(), part->streams().received_per_s());
    case Figure::kKeptUp:
      return OnlyIf(has_calls, 100 * part->ended_in_window() / std::max(part->sent(), 1.0));
    case Figure::kCpu:
      if (limit.relative) return CpuPerCallUs(run, run.server());
      return OnlyIf(has_calls && run.has_server(), run.server().cpu_percent());
    case Figure::kMemory:
      return OnlyIf(has_calls && run.has_server(), run.server().memory_bytes());
    case Figure::kRecovery:
      return MeasureRecovery(run);
    case Figure::kCapacity:
      return OnlyIf(run.search().has_capacity(), run.search().capacity());
  }
  return std::nullopt;
}

// Two amounts, of which the first must not exceed the second. What a limit on keeping up allows is
// a share of calls that fall behind.
std::pair<double, double> InOrder(const Limit& limit, double value) {
  if (limit.IsUpper()) return {value, limit.bound};
  if (limit.figure == Figure::kKeptUp) return {100 - value, 100 - limit.bound};
  return {limit.bound, value};
}

Check Hold(const Limit& limit, const Result& run) {
  constexpr double kTiny = 1e-9;  // Stands in for a divisor of 0: JSON has no infinity.
  const std::optional<double> value = Measure(limit, run);
  Check check;
  check.set_limit(ToPrintable(Describe(limit)));
  check.set_measured(value ? FormatFigure(limit, *value) : WhyNotMeasured(limit, run));
  check.set_passed(false);
  if (value) {
    const auto [lower, upper] = InOrder(limit, *value);
    check.set_passed(lower <= upper);
    check.set_used(lower / std::max(upper, kTiny));
  }
  return check;
}

void ApplyLimits(const std::vector<Limit>& limits, Result& run) {
  run.clear_checks();
  for (const Limit& limit : limits) *run.add_checks() = Hold(limit, run);
}

}  // namespace flare::press
