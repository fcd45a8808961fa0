#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/press/report/result.pb.h"
#include "tools/press/text.h"

namespace flare::press {

// A bound on one figure of a run.
struct Limit {
  enum class Figure {
    kPercentile,  // Latencies are in microseconds.
    kAverage,
    kErrors,  // Percent.
    kCpu,     // The server's; percent.
    kMemory,  // The server's; bytes.
    kQps,
    kKeptUp,  // The calls that ended in the window, in percent of those that were due in it.
  };

  Figure figure;
  double bound = 0;       // Lower for kQps and kKeptUp, otherwise upper.
  double percentile = 0;  // For kPercentile.

  bool NeedsServer() const { return figure == Figure::kCpu || figure == Figure::kMemory; }
};

// Reads a list such as "p99<=10ms, errors<=0.1%, cpu<=70%".
Expected<std::vector<Limit>> ParseLimits(std::string_view list);

// Replaces the checks of `result`. A limit on a figure that was not measured is broken.
void ApplyLimits(const std::vector<Limit>& limits, Result& result);

}  // namespace flare::press
