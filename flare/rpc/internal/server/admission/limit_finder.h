// Finds a method's limit on calls in flight, wherever its bottleneck is.
//
// Slowness alone is no overload, so there is no limit until the calls give one of these proofs:
//
//  - They are shed from a standing queue, before they start (see standing_queue.h).
//  - They queue anywhere (see surge.h), and either a new call would wait for longer than its caller
//    will, or the queue has grown steeply for a while, to a quarter of that.
//  - Nearly all are late, and far fewer are in time than could be expected. This is how a queue
//    looks if its handlers give up at the deadline, as the pile then stops growing.
//  - None at all has ended, long after it was due: what they wait for has hung.
//
// By Little's law, a bottleneck that ends X calls a second adds 1/X of latency for each call in its
// queue. So to reach some latency, the limit moves by X times the distance to it. Each move is
// judged only by calls that came after it, or the delay would make the limit swing.
//
//   kDraining   No call is admitted until the queue is nearly gone.
//   kMeasuring  The latency is halved until it is too short to matter, or until it stops following
//               and fewer calls end. What remains is the method's own latency, with no queue.
//   kHolding    It is held at twice that, which keeps the bottleneck busy. Now and then, and when
//               it jumps, the method's own latency is measured again.
//
// The limit is lifted once calls are no longer refused, or when a call to what had hung is in time.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "flare/rpc/internal/server/admission/latency_tally.h"
#include "flare/rpc/internal/server/admission/surge.h"

namespace flare::internal {

// It reads no clock, and is not thread-safe.
class LimitFinder {
 public:
  struct Options {
    Seconds queueing_delay;  // A latency that is too short to matter.
    Seconds persistence;     // For how long a trouble, or a calm, must last.

    bool operator==(const Options&) const = default;
  };

  // What a method's calls did since the last period, which should be kPeriod ago, or longer if no
  // call came.
  struct Period {
    void Add(const Period& next);
    uint64_t ended() const { return latencies.total() + ignored; }

    Seconds length{};
    Seconds timeout{};     // Of a call that came: Seconds::max() if it has none, 0 if none came.
    size_t in_flight = 0;  // At its end.
    LatencyTally latencies = {};  // Of the calls that ended.
    uint64_t late = 0;            // Those of them that missed their deadline.
    uint64_t ignored = 0;  // Others that ended, whose latency says nothing about the method's load.
    bool refused = false;  // Whether the limit refused any.
    bool shed = false;     // Whether any was shed from a standing queue.
  };
  static constexpr std::chrono::milliseconds kPeriod{50};

  explicit LimitFinder(const Options& options) : options_(options) {}

  const Options& options() const { return options_; }

  void Observe(const Period& period);

  // Empty while there is none.
  std::optional<size_t> limit() const;

 private:
  enum class Phase : uint8_t { kDraining, kMeasuring, kHolding };

  struct Limit {
    Phase phase = Phase::kMeasuring;
    double calls = 0;
    double capacity = 0;                   // The goodput when the bottleneck was last busy.
    Seconds own_latency = Seconds::max();  // While measuring: the latency before the last cut.
    int rounds = 0;                        // Of holding.
    double unsettled = 0;                  // Calls from before the last move that have yet to end.
    bool hung = false;                     // Whether that is why it was imposed.
    Seconds calm{};                        // Since a call was last refused.
  };

  // Periods in a row in which nearly all calls were late.
  struct Collapse {
    int periods = 0;
    uint64_t calls = 0;
  };

  bool HasHung(const Period& period);
  void Watch();
  bool IsOverload(const Surge::Queue& queue) const;
  bool HasCollapsed(const Period& period);
  double GoodputToExpect(const Period& period) const;
  void Impose(double capacity);

  void Steer(const Period& period);
  void Drain();
  void Measure();
  void Hold();
  void MoveTo(double calls);
  double CallsFor(Seconds latency) const;
  Seconds ShortLatency() const;
  Seconds Target() const;

  bool CloseRound(Seconds at_least);
  void OpenRound();

  const Options options_;

  Period open_;  // The periods of the round that is being counted, together.
  size_t in_flight_at_opening_ = 0;
  uint64_t most_ended_ = 0;  // In one of them.

  // Of the last round that was closed.
  Round round_;
  double goodput_ = 0;  // Calls a second that ended in time.
  bool mostly_late_ = false;
  bool refused_ = false;
  bool shed_ = false;
  Seconds timeout_ = Seconds::max();

  Surge surge_;
  double healthy_goodput_ = 0;  // Of the last round in which few calls were late.
  Collapse collapse_;
  Seconds silence_{};         // Since a call last ended, or none was in flight.
  Seconds silent_timeout_{};  // The longest of the calls that came in that time.

  std::optional<Limit> limit_;
};

}  // namespace flare::internal
