// One atomic word settles the race between the owner falling asleep, Wake, and the alarm: each sets
// its bit, and whoever first completes "asleep, and has a reason to wake" queues the fiber. The
// fiber's bit is set by its worker, after the switch, so nobody can resume a stack still in use.
#include "flare/fiber/internal/context/waiter.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

#include "flare/fiber/internal/context/migration.h"
#include "flare/fiber/internal/context/tied_wait.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {

class Waiter::Alarm final : public Timer {
 public:
  explicit Alarm(Waiter& waiter) : waiter_(waiter) {}

 private:
  void OnExpired() override { waiter_.Signal(kExpired); }

  Waiter& waiter_;
};

bool Waiter::WaitUntil(SteadyTime deadline) {
  if (state_.load(std::memory_order_acquire) & kWoken) return true;
  const Worker* worker = Worker::Current();
  fiber_ = worker ? worker->fiber() : nullptr;
  if (!fiber_) return BlockThread(deadline);
  if (worker->tied()) [[unlikely]] {
    if (ReadSteadyClock() >= deadline) return BlockThread(deadline);
    const TiedWait tied;
    return BlockThread(deadline);
  }
  if (deadline == kNever) {
    SuspendFiber();
    return true;
  }
  Alarm alarm(*this);
  alarm.Arm(deadline);
  SuspendFiber();
  alarm.Cancel();
  return (state_.load(std::memory_order_acquire) & kWoken) || (state_.fetch_and(kWoken) & kWoken);
}

void Waiter::SuspendFiber() {
  const auto fall_asleep = [](FiberState* fiber, void* waiter) {
    if (static_cast<Waiter*>(waiter)->state_.fetch_or(kFiberAsleep) != 0) Post(fiber);
  };
  const bool migrates = migrate_at_every_wait.load(std::memory_order_relaxed);
  const Worker* const worker = migrates ? Worker::Current() : nullptr;
  fiber_->Suspend({fall_asleep, this});
  if (migrates) [[unlikely]]
    LeaveWorker(worker);
}

void Waiter::Signal(uint32_t reason) {
  const uint32_t old = state_.fetch_or(reason);
  if (old == kFiberAsleep) {
    Post(fiber_, fiber_->group());
  } else if (old == kThreadAsleep) {
    // The owner may be gone. Then this wakes nobody, or somebody who must expect that of a futex.
    syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
  }
}

bool Waiter::BlockThread(SteadyTime deadline) {
  const int64_t ns = deadline.time_since_epoch().count();
  const timespec until{.tv_sec = ns / 1'000'000'000, .tv_nsec = ns % 1'000'000'000};
  while (!(state_.fetch_or(kThreadAsleep) & kWoken)) {
    if (ReadSteadyClock() >= deadline) return state_.fetch_and(kWoken) & kWoken;
    const int error = errno;
    syscall(SYS_futex, &state_, FUTEX_WAIT_BITSET_PRIVATE, kThreadAsleep,
            deadline == kNever ? nullptr : &until, nullptr, FUTEX_BITSET_MATCH_ANY);
    errno = error;
  }
  return true;
}

}  // namespace flare::internal
