#include "flare/fiber/internal/context/call_scope.h"

#include <chrono>

#include "flare/base/internal/thread_cache.h"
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

bool Tether::IsCut() const {
  for (const Tether* link = this; link; link = link->outer_.get()) {
    if (link->state_.load(std::memory_order_acquire) == State::kCut) return true;
  }
  return false;
}

bool Tether::Holds() const {
  // It sleeps, as one that spun would look just between the constructor and detach.
  constexpr std::chrono::microseconds kPause{100};
  for (const Tether* link = this; link; link = link->outer_.get()) {
    while (link->state_.load(std::memory_order_acquire) == State::kNew) {
      Waiter().WaitUntil(TimeAfter(kPause));
    }
  }
  return !IsCut();
}

using ScopeCache = ThreadCache<sizeof(CallScope), 1024>;
void* CallScope::operator new(size_t /*bytes*/) { return ScopeCache::Allocate(); }
void CallScope::operator delete(void* memory) { ScopeCache::Free(memory); }

CallScope* CallScope::Current() {
  const FiberContext* fiber = CurrentFiber();
  if (!fiber) return nullptr;
  CallScope* scope = nullptr;
  if (fiber->call) {
    scope = &fiber->call->scope();
  } else if (const auto* locals = static_cast<FiberLocals*>(fiber->locals)) {
    if (!locals->tether() || locals->tether()->Holds()) scope = locals->inherited_scope();
  }
  return scope && !scope->released_.load(std::memory_order_acquire) ? scope : nullptr;
}

}  // namespace flare::internal
