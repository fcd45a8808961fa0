// Tells a standing queue from a burst, by how long calls have waited when their turn comes.
//
// A call is *late* if it has waited longer than the target. A burst makes some calls late and is
// then gone. A queue *stands* once every call has been late for a whole interval, and from then on
// late calls are shed. That makes room for calls that are not late, so their coming proves nothing:
// shedding ends only when an interval has passed with no late call.
//
// A worker is never idle because of it, and no call that starts meanwhile has waited longer than
// the target. Threads race on the state without a lock: a lost update moves a verdict by one call.
#pragma once

#include <atomic>

#include "flare/base/chrono.h"
#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

class alignas(kCacheLineBytes) StandingQueue {
 public:
  // Writes nothing while calls are on time.
  void NoteOnTime() {
    if (state_.load(std::memory_order_relaxed) == State::kLate) [[unlikely]]
      state_.store(State::kOnTime, std::memory_order_relaxed);
  }

  // For a call that has been late since `late_since`. Returns whether to shed it.
  bool NoteLate(SteadyTime late_since, SteadyTime now, Duration interval) {
    // Time in which this very call was waiting is no pause, however seldom calls get their turn.
    const bool paused = late_since - last_late_.exchange(now, std::memory_order_relaxed) > interval;
    State state = state_.load(std::memory_order_relaxed);
    if (state == State::kOnTime || paused) {
      state = State::kLate;
      first_late_.store(now, std::memory_order_relaxed);
    } else if (now - first_late_.load(std::memory_order_relaxed) >= interval) {
      state = State::kShedding;
    }
    state_.store(state, std::memory_order_relaxed);
    return state == State::kShedding;
  }

  // While it sheds: whether a call came before the queue stood, and so may be part of a burst.
  bool CameEarlier(SteadyTime received, Duration interval) const {
    return received - first_late_.load(std::memory_order_relaxed) < interval;
  }

 private:
  enum class State : uint8_t { kOnTime, kLate, kShedding };

  std::atomic<State> state_{State::kOnTime};
  std::atomic<SteadyTime> first_late_{};
  std::atomic<SteadyTime> last_late_{};
};

}  // namespace flare::internal
