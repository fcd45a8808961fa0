#include "flare/fiber/latch.h"

#include "flare/base/logging.h"

namespace flare::fiber {

using internal::WaitList;

Latch::Latch(std::ptrdiff_t count) : count_(count), open_(count == 0) {
  FLARE_CHECK_GE(count, 0, "a Latch cannot start below zero");
}

void Latch::count_down(std::ptrdiff_t n) {
  if (n == 0) return;
  const std::ptrdiff_t count = count_.fetch_sub(n, std::memory_order_acq_rel);
  FLARE_CHECK(n > 0 && n <= count, "a Latch at {} cannot be counted down by {}", count, n);
  if (n < count) return;
  WaitList::Guard waiters(waiters_);
  open_ = true;
  waiters.WakeAll();
}

bool Latch::try_wait() const {
  const WaitList::Guard waiters(waiters_);
  return open_;
}

bool Latch::WaitUntil(SteadyTime deadline) const {
  WaitList::Entry entry;
  {
    WaitList::Guard waiters(waiters_);
    if (open_) return true;
    waiters.PushBack(entry);
  }
  return waiters_.Wait(entry, deadline);
}

}  // namespace flare::fiber
