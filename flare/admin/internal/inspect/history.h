// The last minutes of every method's calls, so that a page which is opened after the event shows
// it.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string_view>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/base/internal/metric_report.h"
#include "flare/fiber/timer.h"
#include "flare/rpc/internal/call/call_metrics.h"

namespace flare::internal {

// The calls of one method that ended within some time.
struct CallSummary {
  void Add(const CallSummary& other);

  // An estimate, from the bucket that it is in. Never above `longest_s`, and zero without calls.
  double Percentile(double share) const;

  double seconds = 0;  // The length of that time.
  uint64_t calls = 0;
  uint64_t failed = 0;
  double latency_s = 0;  // These two are of all calls together.
  double queue_wait_s = 0;
  double longest_s = 0;
  std::array<uint64_t, kLatencyBounds.size() + 1> latency_counts{};
};

// The process has one history, which grows while any of these lives. Thread-safe.
class CallHistory {
 public:
  static constexpr std::chrono::seconds kStep{2};
  static constexpr std::chrono::minutes kLength{5};

  // Needs the runtime.
  CallHistory();
  ~CallHistory();
  CallHistory(const CallHistory&) = delete;
  CallHistory& operator=(const CallHistory&) = delete;

  // One for each step, the latest last.
  static std::vector<CallSummary> Steps(CallMetrics::Side side, std::string_view method);

  // The steps of the last minute, together.
  static CallSummary LastMinute(CallMetrics::Side side, std::string_view method);

 private:
  const fiber::TimerId timer_;
};

}  // namespace flare::internal
