#pragma once

#include <string>

#include "flare/base/internal/metric_report.h"

namespace flare::test {

// The value at /metrics of a series such as `flare_pool_idle{pool="a"}`, or -1 if there is none.
inline double Metric(const std::string& series) {
  const std::string page = internal::MetricReport::OfProcess().ToText();
  const size_t at = page.find("\n" + series + " ");
  return at == std::string::npos ? -1 : std::stod(page.substr(at + series.size() + 2));
}

}  // namespace flare::test
