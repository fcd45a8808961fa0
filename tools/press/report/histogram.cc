#include "tools/press/report/histogram.h"

#include <fmt/core.h>

#include <cmath>

namespace flare::press {

Histogram::Histogram(const std::vector<Bucket>& buckets, Nanoseconds min, Nanoseconds max,
                     double sum_ns) {
  for (const Bucket& bucket : buckets) Record(bucket.highest, bucket.count);
  if (count_ == 0) return;
  // The exact extremes are believed only if they lie in the buckets at the ends.
  if (IndexOf(min) == IndexOf(min_)) min_ = min;
  if (IndexOf(max) == IndexOf(max_)) max_ = max;
  sum_ns_ = sum_ns;
}

void Histogram::Add(const Histogram& other) {
  if (other.count_ == 0) return;
  counts_.resize(std::max(counts_.size(), other.counts_.size()));
  for (size_t i = IndexOf(other.min_), last = IndexOf(other.max_); i <= last; ++i) {
    counts_[i] += other.counts_[i];
  }
  count_ += other.count_;
  sum_ns_ += other.sum_ns_;
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
}

void Histogram::Clear() {
  if (count_ == 0) return;
  std::fill(&counts_[IndexOf(min_)], &counts_[IndexOf(max_)] + 1, 0);
  count_ = 0;
  sum_ns_ = 0;
  min_ = kLongest;
  max_ = {};
}

Nanoseconds Histogram::Percentile(double percent) const {
  if (count_ == 0) return {};
  // 99.9 has no exact binary form. Shrinking it a little keeps 99.9% of 1000 from rounding up.
  const double rank = percent / 100 * static_cast<double>(count_) * (1 - 1e-15);
  uint64_t seen = 0;
  for (size_t i = IndexOf(min_), last = IndexOf(max_); i < last; ++i) {
    seen += counts_[i];
    if (static_cast<double>(seen) >= rank) return HighestIn(i);
  }
  return max_;
}

std::vector<Histogram::Bucket> Histogram::Buckets() const {
  std::vector<Bucket> buckets;
  for (size_t i = 0; i < counts_.size(); ++i) {
    if (counts_[i] != 0) buckets.push_back({HighestIn(i), counts_[i]});
  }
  return buckets;
}

std::string Histogram::ToHgrm() const {
  constexpr double kNsPerMs = 1e6;
  constexpr int kLinesPerHalving = 5;  // Of the distance to 100%; what HdrHistogram prints.
  const auto ms = [](Nanoseconds value) { return static_cast<double>(value.count()) / kNsPerMs; };

  std::string text = fmt::format("{:>12} {:>14} {:>10} {:>14}\n\n", "Value", "Percentile",
                                 "TotalCount", "1/(1-Percentile)");
  uint64_t seen = 0;
  int line = 0;
  for (const Bucket& bucket : Buckets()) {
    seen += bucket.count;
    for (;; ++line) {
      const double into_halving = static_cast<double>(line % kLinesPerHalving) / kLinesPerHalving;
      const double above = std::ldexp(1 - into_halving / 2, -(line / kLinesPerHalving));
      if (seen == count_ ||
          static_cast<double>(count_ - seen) > above * static_cast<double>(count_)) {
        break;
      }
      text += fmt::format("{:12.6f} {:14.12f} {:10} {:14.2f}\n", ms(bucket.highest), 1 - above,
                          seen, 1 / above);
    }
  }
  const Nanoseconds top = HighestIn(IndexOf(max_));
  if (count_ != 0) text += fmt::format("{:12.6f} {:14.12f} {:10}\n", ms(top), 1.0, count_);
  text += fmt::format("#[Mean    = {:12.6f}, StdDeviation   = {:12.6f}]\n", mean_ns() / kNsPerMs,
                      StandardDeviationNs() / kNsPerMs);
  text += fmt::format("#[Max     = {:12.6f}, Total count    = {:12}]\n", ms(top), count_);
  text += fmt::format("#[Buckets = {:12}, SubBuckets     = {:12}]\n",
                      ShiftOf(IndexOf(kLongest)) + 1, 2 * kPerDoubling);
  return text;
}

Nanoseconds Histogram::HighestIn(size_t index) {
  const size_t shift = ShiftOf(index);
  return Nanoseconds(((index - shift * kPerDoubling + 1) << shift) - 1);
}

double Histogram::StandardDeviationNs() const {
  double squares = 0;
  for (const Bucket& bucket : Buckets()) {
    const double deviation = static_cast<double>(bucket.highest.count()) - mean_ns();
    squares += deviation * deviation * static_cast<double>(bucket.count);
  }
  return count_ == 0 ? 0 : std::sqrt(squares / static_cast<double>(count_));
}

}  // namespace flare::press
