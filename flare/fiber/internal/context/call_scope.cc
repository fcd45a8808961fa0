#include "flare/fiber/internal/context/call_scope.h"

#include "flare/fiber/internal/context/locals.h"
#include "flare/fiber/internal/context/waiter.h"
#include "flare/fiber/internal/sched/current.h"

namespace flare::internal {

void CancelSignal::Cancel() {
  const SpinGuard guard(lock_);
  if (cancelled_.exchange(true, std::memory_order_acq_rel)) return;
  for (Listener* listener = first_; listener; listener = listener->next) listener->run(listener);
}

bool CancelSignal::WaitUntil(SteadyTime deadline) {
  Waiter waiter;
  const Watch watch(this, [&] { waiter.Wake(); });
  return waiter.WaitUntil(deadline);
}

void CancelSignal::Add(Listener* listener) {
  const SpinGuard guard(lock_);
  if (cancelled()) listener->run(listener);
  listener->link = &first_;
  listener->next = std::exchange(first_, listener);
  if (listener->next) listener->next->link = &listener->next;
}

void CancelSignal::Remove(Listener* listener) {
  const SpinGuard guard(lock_);
  *listener->link = listener->next;
  if (listener->next) listener->next->link = listener->link;
}

CallScope* CallScope::Current() {
  const FiberContext* fiber = CurrentFiber();
  if (!fiber) return nullptr;
  CallScope* scope = nullptr;
  if (fiber->call) {
    scope = &fiber->call->scope();
  } else if (fiber->locals) {
    scope = static_cast<FiberLocals*>(fiber->locals)->inherited_scope();
  }
  return scope && !scope->released_.load(std::memory_order_acquire) ? scope : nullptr;
}

}  // namespace flare::internal
