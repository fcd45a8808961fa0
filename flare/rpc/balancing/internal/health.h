#pragma once

#include <cstdint>

#include "flare/base/chrono.h"
#include "flare/base/internal/backoff.h"

namespace flare::internal {

// What an attempt says about its server.
enum class Verdict : uint8_t {
  kAnswered,   // With success, or with an error that is about the request.
  kFailed,     // In a way that another server might not have.
  kGone,       // It cannot be reached, or is stopping.
  kAbandoned,  // Nothing, but that it takes at least this long.
};

// Whether a server should get calls.
//
//   kHealthy --Eject--> kEjected --time passes--> kOnTrial --picked, as a probe--> kEjected
//
// and from the last two back to kHealthy when it answers a call that began after its ejection. So
// there is one probe for each back-off, whatever becomes of it, and the calls that a stopping
// server finishes do not bring it back.
class Health {
 public:
  enum class State : uint8_t { kHealthy, kEjected, kOnTrial };

  State state() const { return state_; }
  SteadyTime trial_time() const { return state_ == State::kEjected ? trial_time_ : kNever; }

  // Returns whether that has brought it back.
  bool NoteAnswer(SteadyTime started) {
    failures_ = 0;
    if (state_ == State::kHealthy || started < ejected_at_) return false;
    state_ = State::kHealthy;
    backoff_.Reset();
    return true;
  }

  // Returns whether it has failed often enough to be ejected.
  bool NoteFailure() { return failures_ == kFailuresToEject || ++failures_ == kFailuresToEject; }

  void Eject(SteadyTime now) {
    if (state_ == State::kHealthy) ejected_at_ = now;
    state_ = State::kEjected;
    trial_time_ = now + backoff_.Next();
  }

  void BeginTrial() { state_ = State::kOnTrial; }

 private:
  // In a row. A server that fails one call in ten gets there once in 100,000 calls.
  static constexpr int kFailuresToEject = 5;

  State state_ = State::kHealthy;
  int failures_ = 0;
  SteadyTime ejected_at_;
  SteadyTime trial_time_;
  Backoff backoff_;
};

}  // namespace flare::internal
