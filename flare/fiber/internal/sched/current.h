// The scheduler, as the code that it runs sees it. Any thread may call these while a Scheduler
// exists, and what they return holds until the caller next waits.
#pragma once

#include <cstdint>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/sched/task.h"

namespace flare::internal {

class CallScopeSource;
class Group;

// What hangs off a fiber that has used fiber-local or execution-local storage.
class Locals {
 public:
  // Called on the fiber when its task has returned, for as long as FiberContext::locals is set. So
  // it must clear that field. It may wait.
  virtual void Release() = 0;

 protected:
  ~Locals() = default;
};

// The part of a fiber that its own code may use. It is zeroed for each task, and stays put.
struct FiberContext {
  uint64_t id = 0;  // Given out on first use.
  Locals* locals = nullptr;
  CallScopeSource* call = nullptr;  // Set while it runs an incoming call.
  // A promise that the task will end without running any more of the program's code.
  bool finishing = false;
  // While it is finishing: a recent time, if little is left to do. It spares a read of the clock.
  SteadyTime nearly_done_at = {};
};

// Null on a plain thread, and in an inline task.
FiberContext* CurrentFiber();

// The calling fiber, as a task. Null likewise.
const Task* CurrentTask();

// In a forked child: from now on the caller's waits block its thread. A fiber keeps its context.
void BecomePlainThread();

// The calling worker's group. Each plain thread is dealt one, in turn.
Group& CurrentGroup();

// Queues `task` in the caller's group, or in `group`. Never waits.
void Post(Task* task);
void Post(Task* task, Group& group);

// Queues the inline `task`, which flushes output, to run when the calling worker has finished its
// batch, or 200 us from now. Returns false, and queues nothing, if the caller is not known to be
// quick about that: it should then flush at once.
bool PostAfterBatch(Task* task);

// Promises that the calling fiber will end or wait within microseconds, however slow it has been.
// What it posts until then wakes nobody, and its output may be corked.
void WindDown();

// Lets the tasks that are ready run first. On a plain thread, yields the thread.
void Yield();

// When the calling worker began its current task: a clock read that costs nothing, for framework
// code. On a plain thread, the time now.
SteadyTime TaskStartTime();

}  // namespace flare::internal
