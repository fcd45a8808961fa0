// At any moment a timer is in one place: armed, queued as a task, or running. Whoever takes it from
// there for the last time retires it: a killer that cancels it in time, or else the run that finds
// it killed or spent. The timer's lock orders killing against starting a run and against re-arming.

#include "flare/fiber/timer.h"

#include <array>
#include <atomic>
#include <unordered_map>

#include "flare/base/internal/forked.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/context/locals.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"

namespace flare::internal {
namespace {

class CallbackTimer final : public RefCounted<CallbackTimer>, private Timer, private Task {
 public:
  CallbackTimer(SteadyTime first, Duration interval, TaskProfile* profile,
                Function<void(uint64_t)> callback)
      : Task(profile), due_(first), interval_(interval), callback_(std::move(callback)) {
    // One that repeats may outlive its call and serve every method, so it is work of its own.
    const Task* parent = CurrentTask();
    if (parent && interval == Duration::zero()) DescendFrom(*parent);
  }

  uint64_t id() const { return id_; }

  void Start() {
    const SpinGuard guard(lock_);
    Arm(due_);
  }

  // Returns whether that prevented a run.
  bool Kill();

  void AwaitRetirement() const {
    if (user_.load(std::memory_order_relaxed) != this_fiber::GetId()) retired_.wait();
  }

 private:
  void OnExpired() override { Post(this); }
  void Run() noexcept override;

  bool BeginRun();
  bool Rearm();
  void Retire();

  const uint64_t id_ = NewUniqueId();
  SpinLock lock_;
  bool will_run_ = true;  // Guarded by lock_.
  SteadyTime due_;        // Guarded by lock_.
  const Duration interval_;
  Function<void(uint64_t)> callback_;
  std::atomic<uint64_t> user_{0};  // The fiber that last ran the callback, or its destructor.
  fiber::Latch retired_{1};
};

// Owns the timers that are not yet retired. The ids that one thread takes fall in one shard.
class TimerTable {
 public:
  static void Add(RefPtr<CallbackTimer> timer) {
    Shard& shard = ShardOf(timer->id());
    const SpinGuard guard(shard.lock);
    shard.timers.emplace(timer->id(), std::move(timer));
  }

  static RefPtr<CallbackTimer> Find(uint64_t id) {
    Shard& shard = ShardOf(id);
    const SpinGuard guard(shard.lock);
    const auto found = shard.timers.find(id);
    return found == shard.timers.end() ? nullptr : found->second;
  }

  static RefPtr<CallbackTimer> Remove(uint64_t id) {
    Shard& shard = ShardOf(id);
    const SpinGuard guard(shard.lock);
    return std::move(shard.timers.extract(id).mapped());
  }

 private:
  static constexpr size_t kShards = 64;  // About one for each worker of a large host.

  struct alignas(kCacheLineBytes) Shard {
    SpinLock lock;
    std::unordered_map<uint64_t, RefPtr<CallbackTimer>> timers;
  };

  static Shard& ShardOf(uint64_t id) {
    static auto* const shards = new std::array<Shard, kShards>;
    return (*shards)[id / kIdsPerBlock % kShards];
  }
};

bool CallbackTimer::Kill() {
  {
    const SpinGuard guard(lock_);
    if (!std::exchange(will_run_, false)) return false;
    if (!Cancel()) return true;
  }
  Retire();
  return true;
}

void CallbackTimer::Run() noexcept {
  if (BeginRun()) {
    user_.store(this_fiber::GetId(), std::memory_order_relaxed);
    callback_(id_);
    if (Rearm()) return;
  }
  Retire();
}

bool CallbackTimer::BeginRun() {
  const SpinGuard guard(lock_);
  return std::exchange(will_run_, will_run_ && interval_ != Duration::zero());
}

bool CallbackTimer::Rearm() {
  const SpinGuard guard(lock_);
  if (!will_run_) return false;
  const SteadyTime now = ReadSteadyClock();
  const Duration into_tick = due_ > SteadyTime() ? (now - due_) % interval_ : Duration::zero();
  due_ = TimeAfter(interval_ - into_tick, now);
  Arm(due_);
  return true;
}

void CallbackTimer::Retire() {
  Cancel();  // Outwaits OnExpired. With will_run_ false, nobody else arms or cancels.
  user_.store(this_fiber::GetId(), std::memory_order_relaxed);
  callback_ = nullptr;
  const RefPtr<CallbackTimer> self = TimerTable::Remove(id_);
  retired_.count_down();
}

}  // namespace

uint64_t StartTimer(SteadyTime first, Duration interval, TaskProfile* profile,
                    Function<void(uint64_t)> callback) {
  const auto timer = MakeRef<CallbackTimer>(first, interval, profile, std::move(callback));
  TimerTable::Add(timer);
  timer->Start();
  return timer->id();
}

}  // namespace flare::internal

namespace flare::fiber {

bool KillTimer(TimerId id) {
  if (internal::InForkedChild()) return false;
  const auto timer = internal::TimerTable::Find(id);
  return timer && timer->Kill();
}

bool KillTimerAndWait(TimerId id) {
  if (internal::FibersAreGone()) return KillTimer(id);
  const auto timer = internal::TimerTable::Find(id);
  if (!timer) return false;
  const bool prevented = timer->Kill();
  timer->AwaitRetirement();
  return prevented;
}

}  // namespace flare::fiber
