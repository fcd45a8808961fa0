#include "tools/press/report/text_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/press/text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

// Figures, which have a heading, are set to the right, and words to the left.
std::string TableAsText(const Table& table) {
  std::vector<Row> rows = table.rows;
  if (!table.heading.empty()) rows.insert(rows.begin(), table.heading);
  std::vector<size_t> widths(rows[0].size());
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = ToPrintable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text = ToPrintable(table.title) + "\n";
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += "  " + (table.IsFigure(i) ? padding + row[i] : row[i] + padding);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace

std::string LiveLine(const Second& second) {
  const auto latency = [&](double us) { return second.has_max_us() ? FormatMicros(us) : "-"; };
  std::string line = fmt::format(
      "{:5.1f} s {:>12}  p50 {:>7}  p99 {:>7}  max {:>7}  failed {}  CPU: press {:.0f}%",
      second.end_s(), FormatRate(second.qps()), latency(second.p50_us()), latency(second.p99_us()),
      latency(second.max_us()), FormatCount(second.failed()), second.press_cpu_percent());
  if (second.has_server_cpu_percent())
    line += fmt::format(", server {:.0f}%", second.server_cpu_percent());
  if (second.has_messages()) line += "  messages " + FormatRate(second.messages());
  return line + "\n";
}

std::string StepLine(const Result& step) {
  return fmt::format("{}\n  {}\n", DescribeLoad(step.settings()), ToPrintable(Headline(step)));
}

std::string TablesAsText(const std::vector<Table>& tables) {
  std::string text;
  for (const Table& table : tables) text += "\n" + TableAsText(table);
  return text;
}

std::string TextReport(const Result& result) {
  std::string text = TablesAsText(Tabulate(result)) + "\n";
  for (const std::string& warning : Warnings(result))
    text += "warning: " + ToPrintable(warning) + "\n";
  return text + ToPrintable(Headline(result)) + "\n";
}

}  // namespace flare::press
