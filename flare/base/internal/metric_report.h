// How figures get from where they are counted to whoever asks for them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace flare::internal {

using MetricLabels = std::vector<std::pair<std::string, std::string>>;

// The bounds of every histogram of time, in seconds.
inline constexpr std::array kLatencyBounds = {10e-6,  25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001,
                                              0.0025, 0.005, 0.01,  0.025,  0.05,   0.1,    0.25,
                                              0.5,    1.0,   2.5,   5.0,    10.0};

// The first bucket whose bound is not below `value`; one past the bounds if there is none. Most
// values are small, so this beats a bisection.
inline size_t BucketOf(double value, std::span<const double> bounds) {
  size_t bucket = 0;
  while (bucket < bounds.size() && !(value <= bounds[bucket])) ++bucket;
  return bucket;
}

struct HistogramTotals {
  explicit HistogramTotals(std::span<const double> limits)
      : bounds(limits), counts(limits.size() + 1) {}

  std::span<const double> bounds;
  std::vector<uint64_t> counts;  // Of each bucket alone.
  double sum = 0;
};

// The figures of one moment. Those with the same name and labels are added up.
class MetricReport {
 public:
  // With the figures of every MetricSource.
  static MetricReport OfProcess();

  void Counter(std::string_view name, std::string_view help, double value,
               const MetricLabels& labels = {});
  void Gauge(std::string_view name, std::string_view help, double value,
             const MetricLabels& labels = {});
  void Histogram(std::string_view name, std::string_view help, const HistogramTotals& totals,
                 const MetricLabels& labels = {});

  // In Prometheus's text format, version 0.0.4.
  std::string ToText() const;

 private:
  struct Family {
    void Add(std::string series, double value);

    std::string_view type;
    std::string help;
    std::vector<std::pair<std::string, double>> samples;  // In the order of their first addition.
    std::map<std::string, size_t> index;
  };

  // Null if the name is in use for another type.
  Family* FamilyOf(std::string_view name, std::string_view type, std::string_view help);

  std::map<std::string, Family, std::less<>> families_;
};

// Adds to every report of the process for as long as it lives. `collect` runs under a lock that the
// destructor takes, so it must not wait; make this the last member of what it reads.
class MetricSource {
 public:
  explicit MetricSource(std::function<void(MetricReport&)> collect);
  ~MetricSource();
  MetricSource(const MetricSource&) = delete;
  MetricSource& operator=(const MetricSource&) = delete;

 private:
  friend class MetricReport;
  const std::function<void(MetricReport&)> collect_;
};

}  // namespace flare::internal
