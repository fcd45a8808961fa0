#pragma once

#include <cstdint>

#include "flare/base/chrono.h"
#include "flare/base/internal/backoff.h"

namespace flare::internal {

// What an attempt says about its server.
enum class Verdict : uint8_t {
  kServed,
  kRejected,   // It answered with an error, of any code.
  kLost,       // No answer came.
  kGone,       // It cannot be reached, or is stopping.
  kAbandoned,  // Nothing, but that it takes at least this long.
};

struct Tally {
  uint64_t calls = 0;
  uint64_t errors = 0;
};

// How a server and its peers did over the same time.
struct Comparison {
  // Whether its rate of errors is well above theirs, and by more than chance explains.
  bool IsOutlier() const;

  Tally own;
  Tally peers;
};

// Whether a server should get calls.
//
//   kHealthy --Eject--> kEjected --time passes--> kOnTrial --picked, as a probe--> kEjected
//
// and from the last two back to kHealthy when it passes a call that began after its ejection. So
// there is one probe for each back-off, whatever becomes of it, and the calls that a stopping
// server finishes do not bring it back.
class Health {
 public:
  enum class State : uint8_t { kHealthy, kEjected, kOnTrial };
  enum class Cause : uint8_t { kGone, kErrors };

  State state() const { return state_; }
  bool healthy() const { return state_ == State::kHealthy; }
  Cause cause() const { return cause_; }  // Of its latest ejection.
  SteadyTime trial_time() const { return state_ == State::kEjected ? trial_time_ : kNever; }

  // Before an error is added to the server's totals and to those of all servers.
  void Suspect(const Tally& own, const Tally& all);
  // After that: what has happened since the suspicion began.
  Comparison Compare(const Tally& own, const Tally& all) const;

  void Eject(Cause cause, SteadyTime now);
  void BeginTrial() { state_ = State::kOnTrial; }
  void BeginProbe(SteadyTime now);

  // Whether an attempt with that verdict, and that start, ends its ejection.
  bool IsClearedBy(Verdict verdict, SteadyTime started) const;
  void Readmit(SteadyTime now);

 private:
  State state_ = State::kHealthy;
  Cause cause_ = Cause::kGone;
  bool suspected_ = false;
  Tally own_before_;  // The totals when the suspicion began.
  Tally all_before_;
  SteadyTime changed_at_;  // When it was last ejected or readmitted.
  SteadyTime trial_time_;
  Backoff backoff_;
};

}  // namespace flare::internal
