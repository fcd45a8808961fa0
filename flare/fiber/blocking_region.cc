#include "flare/fiber/blocking_region.h"

#include "flare/fiber/internal/sched/worker.h"

namespace flare::fiber {

using internal::Worker;

BlockingRegion::BlockingRegion() {
  Worker* worker = Worker::Current();
  outermost_ = worker && worker->BeginBlock();
}

BlockingRegion::~BlockingRegion() {
  if (outermost_) Worker::Current()->EndBlock();
}

}  // namespace flare::fiber
