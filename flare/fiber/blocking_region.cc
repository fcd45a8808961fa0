#include "flare/fiber/blocking_region.h"

#include "flare/fiber/internal/sched/worker.h"

namespace flare::fiber {

using internal::Worker;

BlockingRegion::BlockingRegion() {
  Worker* worker = Worker::Current();
  outermost_ = worker && worker->BeginBlock();
}

BlockingRegion::~BlockingRegion() {
  // In a forked child there is no worker.
  if (Worker* worker = outermost_ ? Worker::Current() : nullptr) worker->EndBlock();
}

}  // namespace flare::fiber
