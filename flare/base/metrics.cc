#include "flare/base/metrics.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <string_view>

#include "flare/base/internal/metric_report.h"
#include "flare/base/internal/per_thread.h"
#include "flare/base/logging.h"

namespace flare {
namespace {

using internal::MetricReport;
using internal::MetricSource;
using internal::PerThread;
using internal::SoloCounter;
using internal::SoloTotal;

bool IsName(std::string_view name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto is_allowed = [&](char c) {
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  return !name.empty() && !is_digit(name[0]) && std::all_of(name.begin(), name.end(), is_allowed);
}

struct Series {
  Series(std::string its_name, std::string its_help, MetricLabels its_labels)
      : name(std::move(its_name)), help(std::move(its_help)), labels(std::move(its_labels)) {
    FLARE_CHECK(IsName(name), "\"{}\" cannot be the name of a metric", name);
    std::sort(labels.begin(), labels.end());
    std::string_view previous;
    for (const auto& [label, value] : labels) {
      FLARE_CHECK(IsName(label) && label != "le" && label != previous,
                  "the metric {} cannot have a label, or a second one, named \"{}\"", name, label);
      previous = label;
    }
  }

  std::string name;
  std::string help;
  MetricLabels labels;
};

}  // namespace

struct Counter::State : Series {
  using Series::Series;

  double Sum() const {
    double sum = 0;
    parts.ForEach([&](const SoloTotal<double>& part) { sum += part.Get(); });
    return sum;
  }

  PerThread<SoloTotal<double>> parts;
  MetricSource source{[this](MetricReport& report) { report.Counter(name, help, Sum(), labels); }};
};

Counter::Counter(std::string name, std::string help, MetricLabels labels)
    : state_(std::make_unique<State>(std::move(name), std::move(help), std::move(labels))) {}

Counter::~Counter() = default;

void Counter::Add(double amount) {
  if (amount > 0) state_->parts.Local().Add(amount);
}

double Counter::Get() const { return state_->Sum(); }

struct Gauge::State : Series {
  using Series::Series;

  std::atomic<double> value{0};
  MetricSource source{[this](MetricReport& report) { report.Gauge(name, help, value, labels); }};
};

Gauge::Gauge(std::string name, std::string help, MetricLabels labels)
    : state_(std::make_unique<State>(std::move(name), std::move(help), std::move(labels))) {}

Gauge::~Gauge() = default;

void Gauge::Set(double value) { state_->value.store(value, std::memory_order_relaxed); }

void Gauge::Add(double amount) { state_->value.fetch_add(amount, std::memory_order_relaxed); }

double Gauge::Get() const { return state_->value.load(std::memory_order_relaxed); }

struct Histogram::State : Series {
  struct Part {
    explicit Part(size_t buckets) : counts(buckets) {}

    std::vector<SoloCounter> counts;
    SoloTotal<double> sum;
  };

  State(Series series, std::vector<double> limits)
      : Series(std::move(series)), bounds(std::move(limits)) {}

  void Collect(MetricReport& report) const {
    internal::HistogramTotals totals(bounds);
    parts.ForEach([&](const Part& part) {
      for (size_t i = 0; i < totals.counts.size(); ++i) totals.counts[i] += part.counts[i].Get();
      totals.sum += part.sum.Get();
    });
    report.Histogram(name, help, totals, labels);
  }

  const std::vector<double> bounds;
  PerThread<Part> parts;
  MetricSource source{[this](MetricReport& report) { Collect(report); }};
};

Histogram::Histogram(std::string name, std::string help, MetricLabels labels,
                     std::vector<double> bounds)
    : state_([&] {
        if (bounds.empty()) {
          bounds.assign(internal::kLatencyBounds.begin(), internal::kLatencyBounds.end());
        }
        const bool ascend = std::isfinite(bounds.back()) &&
                            std::adjacent_find(bounds.begin(), bounds.end(),
                                               std::greater_equal<>()) == bounds.end();
        FLARE_CHECK(ascend, "the bounds of the histogram {} must be finite, and ascend", name);
        return std::make_unique<State>(Series(std::move(name), std::move(help), std::move(labels)),
                                       std::move(bounds));
      }()) {}

Histogram::~Histogram() = default;

void Histogram::Observe(double value) {
  State::Part& part = state_->parts.Local(state_->bounds.size() + 1);
  part.counts[internal::BucketOf(value, state_->bounds)].Add();
  part.sum.Add(value);
}

}  // namespace flare
