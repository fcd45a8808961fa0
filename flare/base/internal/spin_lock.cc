#include "flare/base/internal/spin_lock.h"

#include <sched.h>

#include <ctime>

#include "flare/base/internal/forked.h"
#include "flare/base/logging.h"

namespace flare::internal {
namespace {

constexpr int kSpins = 64;   // About 3 us: a holder that is running has finished by then.
constexpr int kYields = 16;  // Enough for a preempted holder on this CPU, unless it is outranked.
constexpr int kHopeless = 100'000;  // Seconds of sleeps.

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void SpinLock::LockContended() {
  for (int tries = 0; locked_.load(std::memory_order_relaxed) || !try_lock(); ++tries) {
    if (tries < kSpins) {
      Pause();
    } else if (tries < kSpins + kYields) {
      sched_yield();
    } else {
      FLARE_CHECK(!InForkedChild() || tries < kHopeless,
                  "a forked child needs a lock that a thread of its parent held");
      const timespec briefly{.tv_sec = 0, .tv_nsec = 1000};
      nanosleep(&briefly, nullptr);
    }
  }
}

}  // namespace flare::internal
