#include "flare/fiber/internal/sched/current.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <utility>

#include "flare/base/internal/forked.h"
#include "flare/base/internal/thread_local.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/context/migration.h"
#include "flare/fiber/internal/context/tied_wait.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

thread_local Worker* current_worker = nullptr;

// For the opaque functions of this file, none of which waits. It saves each of them a call.
[[gnu::always_inline]] inline Worker* ReadCurrentWorker() {
  NotPure();
  return current_worker;
}

pthread_key_t KeyOfCurrent() {
  static const pthread_key_t key = [] {
    pthread_key_t made = 0;
    FLARE_CHECK(pthread_key_create(&made, nullptr) == 0, "the process has no pthread key left");
    return made;
  }();
  return key;
}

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

FLARE_INTERNAL_OPAQUE Worker* Worker::Current() { return ReadCurrentWorker(); }

Worker* Worker::Interrupted() { return static_cast<Worker*>(pthread_getspecific(KeyOfCurrent())); }

FLARE_INTERNAL_OPAQUE void Worker::SetCurrent(Worker* worker) {
  current_worker = worker;
  pthread_setspecific(KeyOfCurrent(), worker);
}

FLARE_INTERNAL_OPAQUE FiberContext* CurrentFiber() {
  const Worker* worker = ReadCurrentWorker();
  if (!worker) return FiberOfPlainThread();
  return worker->fiber() ? worker->fiber()->context() : nullptr;
}

void BecomePlainThread() {
  fiber_without_worker = CurrentFiber();
  Worker::SetCurrent(nullptr);
}

FLARE_INTERNAL_OPAQUE const Task* CurrentTask() {
  const Worker* worker = ReadCurrentWorker();
  return worker ? worker->fiber() : nullptr;
}

FLARE_INTERNAL_OPAQUE Group& CurrentGroup() {
  const Worker* worker = ReadCurrentWorker();
  return worker ? worker->group() : GroupOfPlainThread();
}

FLARE_INTERNAL_OPAQUE void Post(Task* task) {
  Worker* worker = ReadCurrentWorker();
  worker ? worker->Post(task) : Post(task, GroupOfPlainThread());
}

FLARE_INTERNAL_OPAQUE void Post(Task* task, Group& group) {
  Worker* worker = ReadCurrentWorker();
  if (worker && &worker->group() == &group) return worker->Post(task);
  if (InForkedChild()) return;  // It is the parent's to run.
  const SteadyTime now = ReadSteadyClock();
  group.Enqueue(task, now);
  group.CallForHelp(now);
}

FLARE_INTERNAL_OPAQUE bool PostAfterBatch(Task* task) {
  Worker* worker = ReadCurrentWorker();
  return worker && worker->PostAfterBatch(task);
}

FLARE_INTERNAL_OPAQUE void WindDown() {
  if (Worker* worker = ReadCurrentWorker()) worker->WindDown();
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

FLARE_INTERNAL_OPAQUE SteadyTime TaskStartTime() {
  const Worker* worker = ReadCurrentWorker();
  return worker ? worker->now() : ReadSteadyClock();
}

void Timer::Arm(SteadyTime deadline) { Arm(deadline, CurrentGroup()); }

FLARE_INTERNAL_OPAQUE void Timer::Arm(SteadyTime deadline, Group& group) {
  Cancel();
  const Worker* worker = ReadCurrentWorker();
  group.timers().HeapFor(worker ? worker->index() : 0).Push(this, deadline);
  group.timers().WakeNoLaterThan(deadline);
}

bool Timer::Cancel() {
  return heap_ ? heap_->Remove(this) : std::exchange(slot_, kNotPending) != kNotPending;
}

}  // namespace flare::internal
