#pragma once

#include <cstddef>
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
  FiberPool(Group& group, size_t stack_bytes) : group_(group), stacks_(stack_bytes) {}
  ~FiberPool();

  // Null if no stack can be had.
  FiberState* Take();
  void Give(FiberState* fiber);

 private:
  void OnExpired() override;
  void Run() override;  // Trims.

  Group& group_;
  StackAllocator stacks_;

  SpinLock lock_;
  std::vector<FiberState*> idle_;
  size_t unused_ = 0;      // The fewest that were idle since the timer was armed.
  bool trimming_ = false;  // The timer is armed, or the task is queued.
};

}  // namespace flare::internal
