#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "flare/base/chrono.h"
#include "tools/press/load/stages.h"
#include "tools/press/report/histogram.h"
#include "tools/press/report/result.pb.h"

namespace flare::press {

// What some calls add up to.
struct Tally {
  struct Failures {
    uint64_t count = 0;
    std::string example;
  };

  // Names the cause of calls that are counted in `failed`.
  void AddFailures(const std::string& cause, const std::string& example, uint64_t count);
  void Add(const Tally& other);
  void Clear();

  // These two leave out the methods and the stages.
  void WriteTo(Result& result) const;
  Second AsSecond(double end_s, double length_s) const;

  uint64_t ok = 0;
  uint64_t failed = 0;
  uint64_t unfinished = 0;
  uint64_t held = 0;
  uint64_t ended_in_window = 0;
  uint64_t hung = 0;  // Were in flight before the window, and still at its end.
  SteadyTime last_ok;
  Histogram latency;
  Histogram service;  // These two are kept only in an open loop.
  Histogram lag;
  std::map<std::string, Failures> failures;  // By cause.

  uint64_t messages_sent = 0;
  uint64_t messages_received = 0;
  Histogram first_message;
  Histogram gaps;

  // The same calls again, in parts. Each of these is as long as its calls have made it.
  std::vector<Tally> methods;
  std::vector<Tally> stages;
  std::map<int64_t, Slice> slices;
};

}  // namespace flare::press
