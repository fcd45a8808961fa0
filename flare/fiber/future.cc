#include "flare/fiber/future.h"

#include "flare/fiber/internal/context/waiter.h"

namespace flare::internal {

bool AwaitFuture(FutureCore& future, SteadyTime deadline) {
  if (future.ready()) return true;
  Waiter waiter;
  future.Subscribe([&waiter] { waiter.Wake(); });
  if (waiter.WaitUntil(deadline)) return true;
  if (future.Unsubscribe()) return false;
  waiter.Wait();
  return true;
}

}  // namespace flare::internal
