#include "flare/base/internal/metric_report.h"

#include <fmt/format.h>

#include <cmath>
#include <mutex>
#include <set>

#include "flare/base/internal/forked.h"
#include "flare/base/internal/text.h"
#include "flare/base/logging.h"

namespace flare::internal {
namespace {

struct Sources {
  std::mutex mutex;
  std::set<const MetricSource*> all;
};

Sources& TheSources() {
  static auto& sources = *new Sources;
  return sources;
}

std::string Number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  return fmt::to_string(value);
}

std::string Escape(std::string_view text, bool quoted) {
  std::string escaped;
  for (const char byte : ToPrintable(text)) {
    if (byte == '\\' || (quoted && byte == '"')) escaped += '\\';
    escaped += byte;
  }
  return escaped;
}

std::string Series(std::string_view name, std::string_view suffix, const MetricLabels& labels) {
  std::string series = fmt::format("{}{}", name, suffix);
  char separator = '{';
  for (const auto& [label, value] : labels) {
    series += fmt::format("{}{}=\"{}\"", std::exchange(separator, ','), label, Escape(value, true));
  }
  return labels.empty() ? series : series + '}';
}

}  // namespace

MetricReport MetricReport::OfProcess() {
  MetricReport report;
  const std::lock_guard lock(TheSources().mutex);
  for (const MetricSource* source : TheSources().all) source->collect_(report);
  return report;
}

void MetricReport::Counter(std::string_view name, std::string_view help, double value,
                           const MetricLabels& labels) {
  if (Family* family = FamilyOf(name, "counter", help))
    family->Add(Series(name, "", labels), value);
}

void MetricReport::Gauge(std::string_view name, std::string_view help, double value,
                         const MetricLabels& labels) {
  if (Family* family = FamilyOf(name, "gauge", help)) family->Add(Series(name, "", labels), value);
}

void MetricReport::Histogram(std::string_view name, std::string_view help,
                             const HistogramTotals& totals, const MetricLabels& labels) {
  Family* family = FamilyOf(name, "histogram", help);
  if (!family) return;
  MetricLabels with_bound = labels;
  with_bound.emplace_back("le", "");
  std::string before_bound = Series(name, "_bucket", with_bound);
  before_bound.resize(before_bound.rfind('"'));
  double count = 0;
  for (size_t i = 0; i < totals.counts.size(); ++i) {
    const std::string bound = Number(i < totals.bounds.size() ? totals.bounds[i] : INFINITY);
    count += static_cast<double>(totals.counts[i]);
    family->Add(before_bound + bound + "\"}", count);
  }
  family->Add(Series(name, "_sum", labels), totals.sum);
  family->Add(Series(name, "_count", labels), count);
}

std::string MetricReport::ToText() const {
  std::string text;
  for (const auto& [name, family] : families_) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, family.help, family.type);
    for (const auto& [series, value] : family.samples) {
      text.append(series).append(1, ' ').append(Number(value)).append(1, '\n');
    }
  }
  return text;
}

void MetricReport::Family::Add(std::string series, double value) {
  const auto [entry, added] = index.try_emplace(series, samples.size());
  if (added) samples.emplace_back(std::move(series), 0);
  samples[entry->second].second += value;
}

MetricReport::Family* MetricReport::FamilyOf(std::string_view name, std::string_view type,
                                             std::string_view help) {
  Family& family = families_[std::string(name)];
  if (family.type.empty()) {
    family.type = type;
    family.help = Escape(help, false);
  }
  if (family.type == type) return &family;
  FLARE_LOG_ERROR_EVERY_SECOND("The metric {} is both a {} and a {}; leaving out the second.", name,
                               family.type, type);
  return nullptr;
}

MetricSource::MetricSource(std::function<void(MetricReport&)> collect)
    : collect_(std::move(collect)) {
  if (InForkedChild()) return;  // Nothing there collects.
  const std::lock_guard lock(TheSources().mutex);
  TheSources().all.insert(this);
}

MetricSource::~MetricSource() {
  if (InForkedChild()) return;
  const std::lock_guard lock(TheSources().mutex);
  TheSources().all.erase(this);
}

}  // namespace flare::internal
