#include "flare/fiber/internal/sched/lock_claim.h"

#include "flare/fiber/internal/sched/current.h"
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
  // It could now keep the thread for good, which the next claimant needs.
  if (worker->runs_claimant() && !worker->tied()) {
    fiber->StepBack();
    Yield();
  }
}

}  // namespace flare::internal
