#include "flare/fiber/internal/context/migration.h"

#include <chrono>
#include <thread>

#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

constexpr std::chrono::microseconds kHeadStart{50};  // About what waking a thread takes.
constexpr int kMaxOffers = 1000;

// Runs on the worker that the fiber has just left, and keeps that from taking it straight back.
void Offer(FiberState* fiber, void* /*unused*/) {
  Group& group = fiber->group();
  group.slow_lane().Push(fiber, ReadSteadyClock());
  group.idle().WakeOne();
  std::this_thread::sleep_for(kHeadStart);
}

}  // namespace

void LeaveWorker(const Worker* worker) {
  if (!worker || !Worker::Current()->fiber() || worker->group().crew().active() < 2) return;
  for (int i = 0; i != kMaxOffers && Worker::Current() == worker; ++i) {
    worker->fiber()->Suspend({Offer, nullptr});
  }
}

}  // namespace flare::internal
