#include "flare/fiber/condition_variable.h"

#include "flare/fiber/internal/sched/current.h"

namespace flare::fiber {

using internal::WaitList;

ConditionVariable::~ConditionVariable() {
  while (timed_waiters_.load(std::memory_order_acquire) != 0) internal::Yield();
}

void ConditionVariable::notify_one() {
  WaitList::Guard waiters(waiters_);
  if (!waiters.empty()) waiters.WakeFront();
}

void ConditionVariable::notify_all() { WaitList::Guard(waiters_).WakeAll(); }

void ConditionVariable::Enqueue(WaitList::Entry& entry, SteadyTime deadline) {
  if (deadline != internal::kNever) timed_waiters_.fetch_add(1, std::memory_order_relaxed);
  WaitList::Guard(waiters_).PushBack(entry);
}

bool ConditionVariable::Wait(WaitList::Entry& entry, SteadyTime deadline) {
  const bool notified = waiters_.Wait(entry, deadline);
  if (deadline != internal::kNever) timed_waiters_.fetch_sub(1, std::memory_order_release);
  return notified;
}

}  // namespace flare::fiber
