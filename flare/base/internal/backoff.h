#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "flare/base/chrono.h"

namespace flare::internal {

// They differ from call to call and from process to process. Not for secrets, nor for hot paths.
uint64_t RandomBits();

// Between half of `delay` and all of it, so that clients which failed together do not return so.
Duration Jitter(Duration delay);

// The waits between tries at something that keeps failing.
class Backoff {
 public:
  Duration Next() {
    const Duration delay = Jitter(next_);
    next_ = std::min(2 * next_, kLongest);
    return delay;
  }

  void Reset() { next_ = kFirst; }

 private:
  static constexpr Duration kFirst = std::chrono::milliseconds(100);  // A quick restart.
  static constexpr Duration kLongest = std::chrono::seconds(10);  // How late a recovery is seen.

  Duration next_ = kFirst;
};

}  // namespace flare::internal
