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
#include <mutex>
#include <optional>
#include <vector>

#include "flare/base/chrono.h"
#include "tools/press/input/workload.h"
#include "tools/press/load/tally.h"

namespace flare::press {

inline constexpr SteadyTime kNever = SteadyTime::max();
inline constexpr size_t kCacheLineBytes = 64;
inline constexpr size_t kNoMethod = SIZE_MAX;

struct Ticket {
  std::atomic<SteadyTime> due{kNever};  // kNever: no call is in flight.
  std::atomic<SteadyTime> left{};       // In an open loop: when its latest call did.
  std::atomic<size_t> method{0};        // Of its latest call.
  bool held = false;                    // It had to wait for another call to end.
  std::optional<SteadyTime> heard;      // When its stream's latest reply came.
};

// Thread-safe, but only one thread may collect.
class Books {
 public:
  // The window begins at `start`, and is as long as the settings say.
  Books(SteadyTime start, const Settings& settings, size_t methods);

  // The window is [start, end).
  SteadyTime start() const { return start_; }
  SteadyTime end() const { return end_.load(std::memory_order_relaxed); }
  void EndEarly(SteadyTime end) { end_.store(end, std::memory_order_relaxed); }
  // Of the stage that `time` is in, or else of the window.
  SteadyTime EndOfStage(SteadyTime time) const;

  // Enters a call that has ended. Returns false, and does nothing, once the books are closed.
  bool Enter(Ticket& ticket, SteadyTime left, SteadyTime done, const std::optional<Fault>& fault);

  // A message of a call that is in flight.
  void EnterSent(const Ticket& ticket, SteadyTime now);
  void EnterReceived(Ticket& ticket, SteadyTime now);

  void Close();

  // Moves what was entered since the last time into `sum`.
  void Collect(Tally& sum);

  // Once they are closed: adds to `sum` calls that have not ended by `now`. Their ages go among the
  // latencies, as to leave out the slowest calls would flatter the server.
  void AddUnfinished(SteadyTime due, size_t method, uint64_t count, SteadyTime now,
                     Tally& sum) const;

 private:
  // Fibers write to one tally while the other is collected.
  struct alignas(kCacheLineBytes) Page {
    std::mutex mutex;
    bool closed = false;
    size_t current = 0;
    Tally tallies[2];
  };

  Page& LocalPage();
  bool InWindow(SteadyTime time) const { return time >= start_ && time < end(); }
  // Calls `add` with `tally`, and with its parts for that method and for the stage of that time.
  void AddToParts(Tally& tally, size_t method, SteadyTime time, auto add) const;
  void AddToSlice(Tally& tally, SteadyTime due, Nanoseconds latency, uint64_t count, bool ok) const;

  const SteadyTime start_;
  std::atomic<SteadyTime> end_;
  const bool open_loop_;
  const bool by_method_;
  std::vector<SteadyTime> stage_ends_;
  std::vector<Page> pages_;
};

}  // namespace flare::press
