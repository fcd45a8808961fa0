#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/context/fiber_state.h"
#include "flare/fiber/internal/context/stack_allocator.h"
#include "flare/fiber/internal/sched/task.h"
#include "flare/fiber/internal/sched/timer.h"

namespace flare::internal {

// A group's idle fibers, last in first out, so that the warmest stack is used next. Stacks that
// went unused for a few seconds go back to the kernel. Thread-safe.
class FiberPool final : private Timer, private Task {
 public:
  FiberPool(Group& group, size_t stack_bytes);
  // Every fiber must be back.
  ~FiberPool();

  // Null if no stack can be had.
  FiberState* Take();
  // For a task that cannot be refused, when Take has failed. Where address space is limited, the
  // calls that hold all other stacks may be waiting for just that task.
  FiberState* TakeFromReserve() { return reserve_->Take(); }
  // To the fiber's own pool.
  void Give(FiberState* fiber);

  // Whether any fiber is out. Only while nobody takes or gives.
  bool has_lent();

 private:
  FiberPool(Group& group, size_t stack_bytes, StackAllocator::Share share)
      : group_(group), stacks_(stack_bytes, share) {}

  void OnExpired() override;
  void Run() override;  // Trims.

  Group& group_;
  StackAllocator stacks_;
  const std::unique_ptr<FiberPool> reserve_;  // Null in the reserve itself.

  SpinLock lock_;
  std::vector<FiberState*> idle_;
  size_t unused_ = 0;      // The fewest that were idle since the timer was armed.
  bool trimming_ = false;  // The timer is armed, or the task is queued.
};

}  // namespace flare::internal
