#include "tools/press/report/html_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "tools/press/report/chart.h"
#include "tools/press/report/result.h"
#include "tools/press/report/tables.h"
#include "tools/press/text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2933; background: #fff;
       max-width: 1140px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h1 { font-size: 1.45em; }
h2 { font-size: 1.1em; margin: 1.6em 0 .4em; }
svg { max-width: 100%; margin-top: 1em; }
section { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .8em; border-bottom: 1px solid #e4e7eb; vertical-align: top; }
td:first-child, .figure { white-space: nowrap; }
.figure { text-align: right; }
.failed { color: #b42318; }
.warning { background: #fff6e0; border-left: 4px solid #e69f00; padding: .5em .8em; }
</style>
)";

Axis LatencyAxis() { return {"", FormatMicros, true}; }
Axis RateAxis(std::string title = "") { return {std::move(title), FormatRate}; }
Axis TimeAxis() {
  return {"time since the warm-up", [](double s) { return fmt::format("{:.4g} s", s); }};
}

// x is 1 / (1 - percentile), so that each further nine gets the same room.
Line Spectrum(std::string name, const SavedHistogram& saved) {
  constexpr double kPointsPerNine = 20;
  const Histogram histogram = Restore(saved);
  const auto count = static_cast<double>(histogram.count());
  Line line{std::move(name), {}};
  for (int i = 0; count > 0 && (line.points.empty() || line.points.back().x < count); ++i) {
    const double x = std::min(std::pow(10, i / kPointsPerNine), count);
    line.points.push_back(
        {x, ToMicros(x == count ? histogram.max() : histogram.Percentile(100 - 100 / x))});
  }
  return line;
}

Chart SpectrumChart(std::string title, std::vector<Line> lines) {
  return {std::move(title),
          {"percentile",
           [](double x) {
             return fmt::format("{:.{}g}%", 100 - 100 / x, 2 + static_cast<int>(std::log10(x)));
           },
           true},
          LatencyAxis(),
          std::move(lines)};
}

Chart PercentileChart(const Result& result) {
  return SpectrumChart("Latency by percentile",
                       {Spectrum("latency", result.latency_histogram()),
                        Spectrum("service time", result.service_histogram()),
                        Spectrum("lag of press", result.lag_histogram())});
}

Chart StreamChart(const Result& result) {
  return SpectrumChart("Messages by percentile",
                       {Spectrum("first message", result.streams().first_histogram()),
                        Spectrum("between messages", result.streams().gap_histogram())});
}

// Each point stands in the middle of the second that it is about.
Line SeriesLine(std::string name, const Result& result, double (Second::*get)() const,
                bool (Second::*has)() const) {
  Line line{std::move(name), {}};
  double began_s = 0;
  for (const Second& second : result.series()) {
    const double middle_s = (std::exchange(began_s, second.end_s()) + second.end_s()) / 2;
    if ((second.*has)()) line.points.push_back({middle_s, (second.*get)()});
  }
  return line;
}

std::vector<Chart> MethodCharts(const Result& result) {
  const std::vector<std::string> names = ShortMethodNames(result);
  std::vector<Chart> charts;
  for (int i = 0; i < result.methods_size() && !result.has_name(); ++i) {
    if (charts.empty() || !HasRoomFor(names[i], charts.back())) {
      charts.push_back({"p99 by method", TimeAxis(), LatencyAxis(), {}});
    }
    charts.back().lines.push_back(
        SeriesLine(names[i], result.methods(i), &Second::p99_us, &Second::has_p99_us));
  }
  return charts;
}

Line OfferedLine(const Settings& settings) {
  Line line{"offered", {}};
  double time_s = 0;
  for (const Stage& stage : settings.stages()) {
    line.points.push_back({time_s, stage.from_rate()});
    line.points.push_back({time_s += stage.duration_s(), stage.to_rate()});
  }
  return line;
}

std::vector<Chart> TimeCharts(const Result& result) {
  const auto line = [&](const char* name, auto get, auto has) {
    return SeriesLine(name, result, get, has);
  };
  std::vector<Line> rates = {line("ok", &Second::qps, &Second::has_qps)};
  if (result.failed() > 0) rates.push_back(line("failed", &Second::failed, &Second::has_failed));
  if (!result.stages().empty()) rates.push_back(OfferedLine(result.settings()));
  return {{"QPS over time", TimeAxis(), RateAxis(), rates},
          {result.hosts_size() > 1 ? "Latency over time, in the worst of the merged runs"
                                   : "Latency over time",
           TimeAxis(),
           LatencyAxis(),
           {line("p50", &Second::p50_us, &Second::has_p50_us),
            line("p99", &Second::p99_us, &Second::has_p99_us),
            line("max", &Second::max_us, &Second::has_max_us)}},
          {"CPU over time",
           TimeAxis(),
           {"", FormatPercent},
           {line("press", &Second::press_cpu_percent, &Second::has_press_cpu_percent),
            line("server", &Second::server_cpu_percent, &Second::has_server_cpu_percent)}}};
}

// The runs of a search or a sweep, each at its place on the x axis.
using Steps = std::vector<std::pair<double, const Result*>>;

template <class Get>
Line StepLine(std::string name, const Steps& steps, Get get) {
  Line line{std::move(name), {}};
  for (const auto& [x, step] : steps) line.points.push_back({x, get(*step)});
  std::ranges::stable_sort(line.points, {}, &Point::x);
  return line;
}

std::vector<Line> LatencyLines(const Steps& steps) {
  return {StepLine("p50", steps, [](const Result& r) { return r.latency_us().p50(); }),
          StepLine("p99", steps, [](const Result& r) { return r.latency_us().p99(); }),
          StepLine("p99.9", steps, [](const Result& r) { return r.latency_us().p999(); })};
}

std::vector<Chart> SearchCharts(const Search& search) {
  Steps steps;
  for (const Result& step : search.steps()) steps.emplace_back(step.settings().rate(), &step);
  const std::string mark = search.has_capacity() ? "capacity " + FormatRate(search.capacity()) : "";
  const auto server_cpu = [](const Result& r) {
    return r.has_server() ? r.server().cpu_percent() : NAN;
  };
  return {{"Latency against load", RateAxis("offered load"), LatencyAxis(), LatencyLines(steps),
           mark, search.capacity()},
          {"CPU against load",
           RateAxis("offered load"),
           {"", FormatPercent},
           {StepLine("press", steps, [](const Result& r) { return r.press().cpu_percent(); }),
            StepLine("server", steps, server_cpu)},
           mark,
           search.capacity()}};
}

std::vector<Chart> SweepCharts(const Sweep& sweep) {
  Steps steps;
  for (int i = 0; i < sweep.steps_size(); ++i) steps.emplace_back(sweep.values(i), &sweep.steps(i));
  const Axis x = {sweep.over(), [&](double value) { return FormatSweepValue(sweep, value); }, true};
  return {{"QPS against " + sweep.over(),
           x,
           RateAxis(),
           {StepLine("ok", steps, [](const Result& r) { return r.qps(); })}},
          {"Latency against " + sweep.over(), x, LatencyAxis(), LatencyLines(steps)}};
}

std::string Charts(const Result& result) {
  std::string html;
  const auto add = [&](const std::vector<Chart>& charts) {
    for (const Chart& chart : charts) html += ToSvg(chart);
  };
  add(SearchCharts(result.search()));
  for (const Sweep& sweep : result.sweeps()) add(SweepCharts(sweep));
  if (result.sweeps().empty()) {
    add({PercentileChart(result), StreamChart(result)});
    add(TimeCharts(result));
    add(MethodCharts(result));
  }
  return html;
}

Table HostTable(const Result& result) {
  Table table{"Pressed from", {}, {}};
  for (const Host& host : result.hosts()) {
    table.rows.push_back({host.name(), fmt::format("{}, {}, workers: {}", host.system(),
                                                   host.cpu_model(), host.workers())});
  }
  return table;
}

std::string TableAsHtml(const Table& table) {
  std::string html = fmt::format("<h2>{}</h2>\n<section><table>\n", EscapeMarkup(table.title));
  const auto add = [&](const Row& row, std::string_view tag) {
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      html += fmt::format("<{0}{1}>{2}</{0}>", tag, table.IsFigure(i) ? " class='figure'" : "",
                          EscapeMarkup(row[i]));
    }
    html += "</tr>\n";
  };
  if (!table.heading.empty()) add(table.heading, "th");
  for (const Row& row : table.rows) add(row, "td");
  return html + "</table></section>\n";
}

}  // namespace

std::string HtmlReport(const Result& result) {
  std::string html(kHead);
  html += fmt::format("<title>press: {0}</title>\n<h1{1}>{0}</h1>\n",
                      EscapeMarkup(Headline(result)), Passed(result) ? "" : " class='failed'");
  for (const std::string& warning : Warnings(result)) {
    html += fmt::format("<p class='warning'>{}</p>\n", EscapeMarkup(warning));
  }
  html += Charts(result);
  for (const Table& table : Tabulate(result)) html += TableAsHtml(table);
  return html + TableAsHtml(HostTable(result)) + "</html>\n";
}

}  // namespace flare::press
