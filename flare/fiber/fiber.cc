#include "flare/fiber/fiber.h"

#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/fiber/this_fiber.h"

namespace flare {

void Fiber::detach() {
  FLARE_CHECK(joinable(), "the Fiber is empty, or already joined or detached");
  std::exchange(task_, nullptr)->CutLoose();
}

bool Fiber::JoinUntil(SteadyTime deadline) {
  FLARE_CHECK(joinable(), "the Fiber is empty, or already joined or detached");
  FLARE_CHECK(get_id() != this_fiber::GetId(), "a fiber cannot join itself");
  if (internal::FibersAreGone()) {
    detach();
    return true;
  }
  if (!task_->JoinUntil(deadline)) return false;
  task_ = nullptr;
  return true;
}

void Fiber::DieUnjoined() {
  FLARE_LOG_FATAL("a Fiber was destroyed or overwritten while joinable: join or detach it first");
}

}  // namespace flare
