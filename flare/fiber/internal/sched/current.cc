#include "flare/fiber/internal/sched/current.h"

#include <sched.h>

#include <atomic>
#include <utility>

#include "flare/base/internal/forked.h"
#include "flare/base/internal/thread_local.h"
#include "flare/fiber/internal/context/migration.h"
#include "flare/fiber/internal/context/tied_wait.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

// In a forked child, the fiber that called fork.
thread_local FiberContext* fiber_without_worker = nullptr;

FLARE_INTERNAL_OPAQUE FiberContext* FiberOfPlainThread() { return fiber_without_worker; }

FLARE_INTERNAL_OPAQUE Group& GroupOfPlainThread() {
  static std::atomic<size_t> threads{0};
  thread_local const size_t turn = threads++;
  const Scheduler& scheduler = Scheduler::Get();
  return scheduler.group(turn % scheduler.group_count());
}

}  // namespace

FiberContext* CurrentFiber() {
  const Worker* worker = Worker::Current();
  if (!worker) return FiberOfPlainThread();
  return worker->fiber() ? worker->fiber()->context() : nullptr;
}

void BecomePlainThread() {
  fiber_without_worker = CurrentFiber();
  Worker::Forget();
}

const Task* CurrentTask() {
  const Worker* worker = Worker::Current();
  return worker ? worker->fiber() : nullptr;
}

Group& CurrentGroup() {
  const Worker* worker = Worker::Current();
  return worker ? worker->group() : GroupOfPlainThread();
}

void Post(Task* task) {
  Worker* worker = Worker::Current();
  worker ? worker->Post(task) : Post(task, GroupOfPlainThread());
}

void Post(Task* task, Group& group) {
  Worker* worker = Worker::Current();
  if (worker && &worker->group() == &group) return worker->Post(task);
  if (InForkedChild()) return;  // It is the parent's to run.
  const SteadyTime now = ReadSteadyClock();
  group.Enqueue(task, now);
  group.CallForHelp(now);
}

bool PostAfterBatch(Task* task) {
  Worker* worker = Worker::Current();
  return worker && worker->PostAfterBatch(task);
}

void WindDown() {
  if (Worker* worker = Worker::Current()) worker->WindDown();
}

void Yield() {
  const Worker* worker = Worker::Current();
  if (!worker || !worker->fiber()) {
    sched_yield();
    return;
  }
  if (worker->tied()) [[unlikely]] {
    const TiedWait tied;
    sched_yield();
    return;
  }
  worker->fiber()->Suspend({[](FiberState* fiber, void*) { Post(fiber); }, nullptr});
  if (migrate_at_every_wait.load(std::memory_order_relaxed)) [[unlikely]]
    LeaveWorker(worker);
}

SteadyTime TaskStartTime() {
  const Worker* worker = Worker::Current();
  return worker ? worker->now() : ReadSteadyClock();
}

void Timer::Arm(SteadyTime deadline) { Arm(deadline, CurrentGroup()); }

void Timer::Arm(SteadyTime deadline, Group& group) {
  Cancel();
  const Worker* worker = Worker::Current();
  group.timers().HeapFor(worker ? worker->index() : 0).Push(this, deadline);
  group.timers().WakeNoLaterThan(deadline);
}

bool Timer::Cancel() {
  return heap_ ? heap_->Remove(this) : std::exchange(slot_, kNotPending) != kNotPending;
}

}  // namespace flare::internal
