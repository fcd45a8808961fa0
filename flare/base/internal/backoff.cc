#include "flare/base/internal/backoff.h"

#include <unistd.h>

#include <atomic>

#include "flare/base/internal/hash.h"

namespace flare::internal {

uint64_t RandomBits() {
  static std::atomic<uint64_t> state{MixBits(ReadSteadyClock().time_since_epoch().count()) ^
                                     getpid()};
  return MixBits(state.fetch_add(1, std::memory_order_relaxed));
}

Duration Jitter(Duration delay) { return delay - Duration(RandomBits() % (delay.count() / 2 + 1)); }

}  // namespace flare::internal
