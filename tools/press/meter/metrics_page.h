#pragma once

#include <map>
#include <string_view>

#include "tools/press/text.h"

namespace flare::press {

// What press needs of a flare server's /metrics. Counts run from the start of the process.
struct MetricsPage {
  double start_unix_s = 0;  // Tells one process from another. 0 if the page does not say.
  double cpu_s = 0;
  double cpus = 0;
  double workers = 0;
  double memory_bytes = 0;

  // Of the calls that started and ended, of all methods but /metrics itself.
  double calls = 0;
  double queue_wait_s = 0;
  double handler_s = 0;
  std::map<double, double> waited_at_most;  // Seconds in the queue, and how many calls.

  // Whether this can be a later page of the process that served `earlier`.
  bool Follows(const MetricsPage& earlier) const;
};

// Reads Prometheus's text format, and skips the series that it has no use for. Refuses a page that
// is not a flare server's, or has a figure that cannot be.
Expected<MetricsPage> ParseMetricsPage(std::string_view text);

}  // namespace flare::press
