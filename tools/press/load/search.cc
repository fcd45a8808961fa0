#include "tools/press/load/search.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tools/press/report/result.h"

namespace flare::press {
namespace {

constexpr double kMinRate = 1;
constexpr double kResolution = 1.01;       // Finer than this, steps differ by noise.
constexpr double kConfirmationLength = 3;  // In steps.
// The shares of the bisection's answer that are tried in turn, until a long run holds.
constexpr double kBackOffs[] = {1, 0.99, 0.97, 0.94, 0.9, 0.8, 0.65, 0.5};

// Rates are kept to three digits, so that they read well and can be typed again.
double Rounded(double rate) {
  if (rate == 0) return 0;
  const double unit = std::pow(10, std::floor(std::log10(rate)) - 2);
  return std::round(rate / unit) * unit;
}

class Searcher {
 public:
  Searcher(const Settings& first, const std::vector<Limit>& limits, const Trial& trial)
      : first_(first), limits_(limits), trial_(trial) {}

  Result Run() {
    Bracket();
    Bisect();
    Confirm();
    NameTheLimit();
    *last_.mutable_search() = search_;
    return last_;
  }

 private:
  void Bracket() {
    double rate = first_.rate();
    do {
      rate = Try(rate, 1) ? rate * 2 : rate / 2;
    } while (!last_.interrupted() && (passed_ == 0 || broke_ == 0) && rate >= kMinRate &&
             rate <= kMaxRate);
  }

  void Bisect() {
    while (!last_.interrupted() && passed_ != 0 && broke_ > passed_ * kResolution) {
      const double middle = Rounded(std::sqrt(passed_ * broke_));
      if (middle <= passed_ || middle >= broke_) return;
      Try(middle, 1);
    }
  }

  void Confirm() {
    const double candidate = passed_;
    for (const double share : kBackOffs) {
      if (last_.interrupted() || candidate == 0) return;
      if (Try(Rounded(candidate * share), kConfirmationLength)) {
        const double kept_up = std::min(last_.ended_in_window() / last_.sent(), 1.0);
        return search_.set_capacity(Rounded(last_.settings().rate() * kept_up));
      }
    }
  }

  // Each step that breaks has a lower rate than those that broke before it.
  bool Try(double rate, double length) {
    Settings settings = first_;
    settings.set_rate(rate);
    settings.set_duration_s(first_.duration_s() * length);
    last_ = trial_(settings);
    ApplyLimits(limits_, last_);
    if (last_.interrupted()) return false;
    *search_.add_steps() = Abridged(last_);
    const bool passed = Passed(last_);
    (passed ? passed_ : broke_) = rate;
    if (!passed) search_.set_evidence(search_.steps_size() - 1);
    return passed;
  }

  // Of the limits that the slowest broken step broke, the first to go is the one that had the
  // least room left in the last run.
  void NameTheLimit() {
    if (!search_.has_evidence()) return;
    const Result& evidence = search_.steps(static_cast<int>(search_.evidence()));
    double most_used = -1;
    for (int i = 0; i < evidence.checks_size(); ++i) {
      if (!evidence.checks(i).passed() && last_.checks(i).used() > most_used) {
        most_used = last_.checks(i).used();
        search_.set_limit(evidence.checks(i).limit());
      }
    }
  }

  const Settings& first_;
  const std::vector<Limit>& limits_;
  const Trial& trial_;
  double passed_ = 0;  // The latest rate that did; 0 if none has.
  double broke_ = 0;
  Result last_;
  Search search_;
};

}  // namespace

Result FindCapacity(const Settings& first, std::vector<Limit> limits, const Trial& trial) {
  AddUnlessGiven({Limit::Figure::kErrors, 0.1}, limits);
  AddUnlessGiven({Limit::Figure::kKeptUp, 95}, limits);
  return Searcher(first, limits, trial).Run();
}

}  // namespace flare::press
