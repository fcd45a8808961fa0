#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/press/report/result.pb.h"
#include "tools/press/text.h"

namespace flare::press {

// A bound on one figure of a run, or of one of its methods.
struct Limit {
  enum class Figure : uint8_t {
    kPercentile,  // Times are in microseconds.
    kAverage,
    kErrors,  // Percent.
    kQps,
    kMessages,  // Those of streams that arrive in a second.
    kKeptUp,    // The calls that ended in the window, in percent of those that were due in it.
    // The rest are about the whole run.
    kCpu,       // The server's: percent, but for a relative limit its time for a call.
    kMemory,    // The server's; bytes.
    kRecovery,  // The longest after any spike.
    kCapacity,
  };
  enum class Times : uint8_t { kLatency, kFirstMessage, kGap };

  bool NeedsServer() const { return figure == Figure::kCpu || figure == Figure::kMemory; }
  bool IsUpper() const;

  Figure figure;
  double bound = 0;
  double percentile = 0;          // For kPercentile.
  Times times = Times::kLatency;  // For kPercentile and kAverage.
  std::string method = {};        // As the user wrote it. Empty: all calls.
  bool relative = false;          // If so, it bounds the change from another run, in percent.
};

// Reads a list such as "p99<=10ms, errors<=0.1%, Cart.Get:p50<=+20%".
Expected<std::vector<Limit>> ParseLimits(std::string_view list);
// Reads a name such as "p99", and gives a limit without a bound.
Expected<Limit> ParseFigure(std::string_view name);

// Refuses a limit on a method that is not among `methods`.
Status CheckMethods(const std::vector<Limit>& limits, const std::vector<std::string>& methods);

// Unless a limit on all calls already bounds that figure.
void AddUnlessGiven(const Limit& implied, std::vector<Limit>& limits);

// Like "Cart.Get: p99 <= 10.0 ms".
std::string Describe(const Limit& limit);
// The figure that such a description is about.
std::optional<Limit::Figure> FigureOf(std::string_view description);
std::string FormatFigure(const Limit& limit, double value);

// The run itself or one of its methods; null if it does not have that.
const Result* PartOf(const Limit& limit, const Result& run);
// Nothing if the figure was not measured.
std::optional<double> Measure(const Limit& limit, const Result& run);

// These two take limits that are not relative. One on a figure that was not measured is broken.
Check Hold(const Limit& limit, const Result& run);
// Replaces the checks of `run`.
void ApplyLimits(const std::vector<Limit>& limits, Result& run);

}  // namespace flare::press
