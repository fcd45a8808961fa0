#include "flare/fiber/internal/sched/lock_claim.h"

#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {

void BeginLockClaim() {
  const Worker* worker = Worker::Current();
  if (worker && worker->fiber()) worker->fiber()->AddLockClaim();
}

void EndLockClaim() {
  const Worker* worker = Worker::Current();
  FiberState* fiber = worker ? worker->fiber() : nullptr;
  if (!fiber || !fiber->DropLockClaim()) return;
  // It may have passed the limit for the lock's sake, and could now keep the thread for good.
  const SlowLane& lane = worker->group().slow_lane();
  if (lane.keeps_back() && lane.Restricts(*fiber) && !worker->tied()) {
    fiber->StepBack();
    Yield();
  }
}

}  // namespace flare::internal
