#include "tools/press/report/compare.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "tools/press/report/result.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

using Figure = Limit::Figure;

constexpr double kStandardErrors = 3;
constexpr size_t kFewestSeconds = 3;
constexpr double kShortestSecondS = 0.5;  // The last entry of a series may be a mere remainder.
constexpr double kMostExcused = 2;        // Times the limit.
constexpr double kImpliedErrorPoints = 0.1;

// Nothing if the series does not have that figure. A percentile goes by the nearest that it has.
std::optional<double> InSecond(const Limit& limit, const Second& second) {
  if (limit.times != Limit::Times::kLatency) return std::nullopt;
  switch (limit.figure) {
    case Figure::kQps:
      return second.qps();
    case Figure::kMessages:
      return second.messages();
    case Figure::kCpu:
      return OnlyIf(second.has_server_cpu_percent() && second.qps() > 0,
                    second.server_cpu_percent() / second.qps());
    case Figure::kAverage:
      return OnlyIf(second.has_avg_us(), second.avg_us());
    case Figure::kPercentile:
      if (limit.percentile <= 70) return OnlyIf(second.has_p50_us(), second.p50_us());
      if (limit.percentile <= 95) return OnlyIf(second.has_p90_us(), second.p90_us());
      if (limit.percentile <= 99.5) return OnlyIf(second.has_p99_us(), second.p99_us());
      return OnlyIf(limit.percentile <= 99.95 && second.has_p999_us(), second.p999_us());
    default:
      return std::nullopt;
  }
}

// Of the figure's mean over the seconds, as a share of that mean, and squared.
std::optional<double> SquaredError(const Limit& limit, const Result& run) {
  const Result* part = PartOf(limit, run);
  if (part == nullptr) return std::nullopt;
  std::vector<double> values;
  double began_s = 0;
  for (const Second& second : part->series()) {
    const bool whole = second.end_s() - std::exchange(began_s, second.end_s()) >= kShortestSecondS;
    if (const auto value = InSecond(limit, second); value && whole) values.push_back(*value);
  }
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / std::max(count, 1.0);
  if (values.size() < kFewestSeconds || mean <= 0) return std::nullopt;
  // Stages move a figure on purpose, so there a second is held against the one before it.
  const bool staged = !run.settings().stages().empty();
  double squares = 0;
  for (size_t i = staged ? 1 : 0; i < values.size(); ++i) {
    squares += staged ? std::pow(values[i] - values[i - 1], 2) / 2 : std::pow(values[i] - mean, 2);
  }
  return squares / (count - 1) / count / (mean * mean);
}

// How one figure differs. The change and the noise are in percent, and for errors in points.
struct Change {
  Change(const Limit& limit, const Result& before, const Result& after)
      : from(Measure(limit, before)), to(Measure(limit, after)) {
    if (!from || !to) return;
    if (limit.figure == Figure::kErrors) {
      percent = *to - *from;
    } else if (*from > 0 || *to == 0) {
      percent = *from > 0 ? 100 * (*to / *from - 1) : 0;
    }
    const std::optional<double> of_before = SquaredError(limit, before);
    const std::optional<double> of_after = SquaredError(limit, after);
    if (of_before && of_after) noise = 100 * kStandardErrors * std::sqrt(*of_before + *of_after);
  }

  bool WithinNoise() const { return percent && noise && std::abs(*percent) <= *noise; }
  std::string PercentText() const { return percent ? fmt::format("{:+.1f}%", *percent) : "-"; }
  std::string NoiseText() const { return noise ? fmt::format("+/-{:.1f}%", *noise) : "-"; }

  std::optional<double> from;
  std::optional<double> to;
  std::optional<double> percent;
  std::optional<double> noise;
};

Table RunsTable(const Result& before, const Result& after) {
  Table runs{"Runs", {}, {}};
  for (const auto& [name, run] : {std::pair("before", &before), std::pair("after", &after)}) {
    runs.rows.push_back({name, DescribeTarget(run->settings())});
    runs.rows.push_back({"", DescribeLoad(run->settings())});
    if (run->interrupted()) runs.rows.push_back({"", "warning: it was interrupted"});
    for (const std::string& warning : run->warnings())
      runs.rows.push_back({"", "warning: " + warning});
  }
  if (DescribeLoad(before.settings()) != DescribeLoad(after.settings())) {
    runs.rows.push_back({"note", "the loads differ, so the latencies are not like for like"});
  }
  if (before.settings().calls() != after.settings().calls()) {
    runs.rows.push_back({"note", "the calls differ"});
  }
  return runs;
}

class FigureTable {
 public:
  FigureTable(std::string title, const Result& before, const Result& after)
      : table{std::move(title), {"", "before", "after", "change", "noise", ""}, {}},
        before_(before),
        after_(after) {}

  // `names` are those that limits have.
  void Add(const std::string& method, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      Limit limit = ParseFigure(name).value();
      limit.method = method;
      limit.relative = true;
      const Change change(limit, before_, after_);
      if (!change.from && !change.to) continue;
      const auto format = [&](std::optional<double> value) {
        return value ? FormatFigure(limit, *value) : "-";
      };
      table.rows.push_back({limit.figure == Figure::kCpu ? "cpu a call" : std::string(name),
                            format(change.from), format(change.to), change.PercentText(),
                            change.NoiseText(), change.WithinNoise() ? "within the noise" : ""});
    }
  }

  // A figure that no limit is about.
  void Add(const std::string& name, std::string (*format)(double), auto get) {
    const std::optional<double> from = get(before_);
    const std::optional<double> to = get(after_);
    if (!from && !to) return;
    const bool known = from && to && *from > 0;
    table.rows.push_back({name, from ? format(*from) : "-", to ? format(*to) : "-",
                          known ? fmt::format("{:+.1f}%", 100 * (*to / *from - 1)) : "-", "-", ""});
  }

  Table table;

 private:
  const Result& before_;
  const Result& after_;
};

std::vector<Table> FigureTables(const Result& before, const Result& after) {
  FigureTable all("Figures", before, after);
  all.Add("", {"capacity", "qps", "errors", "avg", "p50", "p90", "p99", "p99.9", "p99.99", "max",
               "messages", "first_p99", "gap_p99", "recovery", "cpu", "memory"});
  all.Add("queue wait", FormatMicros, [](const Result& r) {
    return OnlyIf(r.server_calls().has_queue_wait_avg_us(), r.server_calls().queue_wait_avg_us());
  });
  all.Add("press CPU", FormatPercent, [](const Result& r) { return r.press().cpu_percent(); });
  all.Add("p99 lag of press", FormatMicros,
          [](const Result& r) { return OnlyIf(r.has_lag_us(), r.lag_us().p99()); });

  std::vector<Table> tables = {all.table};
  for (const Result& method : after.methods()) {
    FigureTable one(method.name(), before, after);
    one.Add(method.name(), {"qps", "errors", "p50", "p99", "messages", "first_p99", "gap_p99"});
    if (!one.table.rows.empty()) tables.push_back(one.table);
  }
  return tables;
}

struct Ruling {
  bool passed;
  std::string words;
  bool excused = false;
};

Ruling Rule(const Limit& limit, const Result& before, const Result& after) {
  if (!limit.relative) {
    const Check check = Hold(limit, after);
    return {check.passed(), (check.passed() ? "held: " : "BROKEN: ") + check.measured()};
  }
  const Change change(limit, before, after);
  if (!change.from || !change.to) return {false, "BROKEN: not measured in both runs"};
  if (!change.percent) return {!limit.IsUpper(), limit.IsUpper() ? "BROKEN: up from 0" : "held"};
  const double excess = (*change.percent - limit.bound) * (limit.IsUpper() ? 1 : -1);
  const std::string figures =
      change.PercentText() + (change.noise ? ", with noise of " + change.NoiseText() : "");
  if (excess <= 0) return {true, "held: " + figures};
  if (change.WithinNoise() && excess <= (kMostExcused - 1) * std::abs(limit.bound)) {
    return {true, "within the noise: " + figures, true};
  }
  return {false, "BROKEN: " + figures};
}

}  // namespace

Expected<Comparison> Compare(const Result& before, const Result& after, std::vector<Limit> limits) {
  Comparison comparison{FigureTables(before, after), "Without --limits, nothing was judged."};
  comparison.tables.insert(comparison.tables.begin(), RunsTable(before, after));
  if (limits.empty()) return comparison;
  if (!before.sweeps().empty() || !after.sweeps().empty()) {
    return Refusal("--limits apply to runs and searches, not to a sweep");
  }
  for (const Result* run : {&before, &after}) {
    if (Status status = CheckMethods(limits, MethodNames(*run)); !status.ok()) return status;
  }
  AddUnlessGiven({.figure = Figure::kErrors, .bound = kImpliedErrorPoints, .relative = true},
                 limits);

  Table& table = comparison.tables.emplace_back(Table{"Limits", {}, {}});
  std::string broken;
  bool excused = false;
  for (const Limit& limit : limits) {
    const Ruling ruling = Rule(limit, before, after);
    table.rows.push_back({Describe(limit), ruling.words});
    if (!ruling.passed) broken += (broken.empty() ? "" : ", ") + Describe(limit);
    excused |= ruling.excused;
  }
  const bool no_capacity = after.has_search() && !after.search().has_capacity();
  comparison.passed = broken.empty() && after.ok() > 0 && !no_capacity;
  comparison.headline = after.ok() == 0   ? "Regression: no call succeeded."
                        : no_capacity     ? "Regression: no capacity was found."
                        : !broken.empty() ? fmt::format("Regression: broke {}.", broken)
                        : excused ? "No regression beyond the noise. Longer runs would tell more."
                                  : "No regression.";
  return comparison;
}

}  // namespace flare::press
