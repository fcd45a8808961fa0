#pragma once

#include "tools/press/report/result.h"

namespace flare::press {

// Ten seconds in which every call took `latency`.
inline Result SteadyRun(uint64_t calls, Nanoseconds latency, uint32_t pid = 1) {
  Histogram histogram;
  histogram.Record(latency, calls);
  Result result;
  result.set_ok(static_cast<double>(calls));
  result.set_failed(0);
  result.set_unfinished(0);
  result.set_ended_in_window(result.ok());
  result.set_start_unix_s(1000);
  result.set_window_s(10);
  result.set_elapsed_s(10);
  result.add_hosts()->set_pid(pid);
  *result.mutable_latency_histogram() = Save(histogram);
  Conclude(result);
  return result;
}

}  // namespace flare::press
