// Every call that is due in the window is entered exactly once: as ok, failed or unfinished.
//
// A call in flight has its due time in a Ticket. Its fiber enters it, and clears the ticket, in one
// step under a page's lock, unless that page is closed. Close takes each lock to close its page, so
// afterwards no ticket is cleared, and those still set are exactly the calls that were not entered.
//
// There is a page for each CPU. A lock is therefore contended only by the reader, once a second,
// or when its holder was preempted.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "flare/base/chrono.h"
#include "tools/press/input/workload.h"
#include "tools/press/report/histogram.h"

namespace flare::press {

inline constexpr SteadyTime kNever = SteadyTime::max();
inline constexpr size_t kCacheLineBytes = 64;

struct Ticket {
  std::atomic<SteadyTime> due{kNever};  // kNever: no call is in flight.
  std::atomic<SteadyTime> left{};       // In an open loop: when its latest call did.
  bool held = false;                    // It had to wait for another call to end.
};

// What some calls add up to.
struct Tally {
  struct Failures {
    uint64_t count = 0;
    std::string example;
  };

  void AddFailures(const std::string& cause, const std::string& example, uint64_t count);
  void Add(const Tally& other);
  void Clear();

  uint64_t ok = 0;
  uint64_t failed = 0;
  uint64_t held = 0;
  uint64_t ended_in_window = 0;
  SteadyTime last_ok;
  Histogram latency;
  Histogram service;  // These two are kept only in an open loop.
  Histogram lag;
  std::map<std::string, Failures> failures;  // By cause.
};

// Thread-safe, but only one thread may collect.
class Books {
 public:
  // The window is [start, end).
  Books(SteadyTime start, SteadyTime end, bool open_loop);

  SteadyTime start() const { return start_; }
  SteadyTime end() const { return end_.load(std::memory_order_relaxed); }
  void EndEarly(SteadyTime end) { end_.store(end, std::memory_order_relaxed); }

  // Enters a call that has ended. Returns false, and does nothing, once the books are closed.
  bool Enter(Ticket& ticket, SteadyTime left, SteadyTime done, const std::optional<Fault>& fault);

  void Close();

  // Moves what was entered since the last time into `sum`.
  void Collect(Tally& sum);

 private:
  // Fibers write to one tally while the other is collected.
  struct alignas(kCacheLineBytes) Page {
    std::mutex mutex;
    bool closed = false;
    size_t current = 0;
    Tally tallies[2];
  };

  const SteadyTime start_;
  std::atomic<SteadyTime> end_;
  const bool open_loop_;
  std::vector<Page> pages_;
};

}  // namespace flare::press
