#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/base/internal/metric_report.h"
#include "flare/base/internal/per_thread.h"

namespace flare::internal {

// The bucket of kLatencyBounds, without a search. Each bound is at least twice the one before, so a
// power of two and the next have at most one between them.
inline size_t BucketOf(Duration time) {
  struct Octave {
    uint64_t bound_ns = UINT64_MAX;  // The first that is not below its start.
    size_t bucket = kLatencyBounds.size();
  };
  static constexpr auto kOctaves = [] {
    std::array<Octave, 64> octaves;
    for (size_t bucket = kLatencyBounds.size(); bucket-- != 0;) {
      const auto bound_ns = static_cast<uint64_t>(
          std::chrono::round<Duration>(std::chrono::duration<double>(kLatencyBounds[bucket]))
              .count());
      for (size_t i = 0; uint64_t{1} << i <= bound_ns; ++i) octaves[i] = {bound_ns, bucket};
    }
    return octaves;
  }();
  const auto ns = static_cast<uint64_t>(std::max<int64_t>(time.count(), 1));
  const Octave& octave = kOctaves[std::bit_width(ns) - 1];
  return octave.bucket + (ns > octave.bound_ns ? 1 : 0);
}

// The calls of one method, on one side, since the process began. Whichever protocol they came by,
// they are counted here, by each thread apart. Thread-safe, and never destroyed.
class CallMetrics {
 public:
  enum class Side : uint8_t { kServer, kClient };

  struct Totals {
    std::string_view method;
    std::vector<std::pair<std::string, uint64_t>> by_status;  // "ok" is first.
    uint64_t resends = 0;                                     // The client's.
    HistogramTotals latency{kLatencyBounds};
    HistogramTotals queue_wait{kLatencyBounds};  // These two are the server's.
    HistogramTotals handler{kLatencyBounds};
  };

  // `method` becomes a label, so it must come from the program and never from a peer. Takes a lock
  // only when a thread first asks for a name.
  static CallMetrics& Of(Side side, std::string_view method);

  // Of the methods that have been called.
  static std::vector<Totals> ReadAll(Side side);

  // The longest latency since this was last called, which only the status page's history may do.
  Duration TakeLongest();

  // A call that has ended: on the client, or on a server that did not start it.
  void Record(int status, Duration latency) { Count(parts_.Local(), status, latency); }

  // A call that a handler has served.
  void Record(int status, Duration queue_wait, Duration handler) {
    Part& part = parts_.Local();
    Count(part, status, queue_wait + handler);
    part.queue_wait.Add(queue_wait);
    part.handler.Add(handler);
  }

  // A connection has turned a client's call away, and it is sent again.
  void NoteResend() { parts_.Local().resends.Add(); }

 private:
  // A relay passes on its peer's codes, so only the first few failure codes get a series.
  static constexpr size_t kMaxCodes = 24;

  struct Times {
    void Add(Duration time) {
      counts[BucketOf(time)].Add();
      sum.Add(static_cast<double>(time.count()) * 1e-9);
    }
    void AddTo(HistogramTotals* totals) const;

    SoloTotal<double> sum;
    std::array<SoloCounter, kLatencyBounds.size() + 1> counts;
  };

  struct Part {
    SoloCounter ok;
    mutable std::atomic<int64_t> longest_ns{0};  // TakeLongest clears it.
    Times latency;
    Times queue_wait;
    Times handler;
    std::array<SoloCounter, kMaxCodes + 1> failed;  // As in codes_, and then all others.
    SoloCounter resends;
  };

  explicit CallMetrics(std::string_view method) : method_(method) {}

  void Count(Part& part, int status, Duration latency) {
    (status == 0 ? part.ok : part.failed[PlaceOf(status)]).Add();
    part.latency.Add(latency);
    if (latency.count() > part.longest_ns.load(std::memory_order_relaxed)) [[unlikely]]
      part.longest_ns.store(latency.count(), std::memory_order_relaxed);
  }
  size_t PlaceOf(int code);
  Totals Read() const;

  const std::string method_;
  PerThread<Part> parts_;
  std::array<std::atomic<int>, kMaxCodes> codes_{};
};

// Like "timeout" for one of the framework's codes, and the number for any other.
std::string NameOfStatus(int code);

}  // namespace flare::internal
