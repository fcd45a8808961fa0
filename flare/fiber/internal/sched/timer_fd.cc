#include "flare/fiber/internal/sched/timer_fd.h"

#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"

namespace flare::internal {

TimerFd::TimerFd() : fd_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
  FLARE_CHECK(fd_.get() >= 0, "cannot create a timer: {}", ErrnoText(errno));
}

void TimerFd::Set(SteadyTime deadline) {
  itimerspec setting{};
  if (deadline != kNever) {
    const int64_t ns = std::max<int64_t>(deadline.time_since_epoch().count(), 1);  // 0 disarms.
    setting.it_value = {.tv_sec = ns / 1'000'000'000, .tv_nsec = ns % 1'000'000'000};
  }
  timerfd_settime(fd_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace flare::internal
