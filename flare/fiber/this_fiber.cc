#include "flare/fiber/this_fiber.h"

#include "flare/fiber/internal/context/locals.h"
#include "flare/fiber/internal/context/waiter.h"
#include "flare/fiber/internal/sched/current.h"

namespace flare::this_fiber {

void Yield() { internal::Yield(); }

void SleepUntil(SteadyTime deadline) { internal::Waiter().WaitUntil(deadline); }

uint64_t GetId() {
  static constinit thread_local uint64_t plain_thread_id = 0;  // A plain thread never migrates.
  internal::FiberContext* fiber = internal::CurrentFiber();
  uint64_t& id = fiber ? fiber->id : plain_thread_id;
  if (id == 0) id = internal::NewUniqueId();
  return id;
}

}  // namespace flare::this_fiber
