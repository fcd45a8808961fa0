#include "flare/fiber/internal/context/fiber_pool.h"

#include <algorithm>
#include <chrono>

#include "flare/fiber/internal/sched/current.h"

namespace flare::internal {
namespace {

constexpr size_t kAlwaysKept = 32;  // Fibers; so few are not worth a timer.
constexpr std::chrono::seconds kTrimPeriod{3};
constexpr int kTrimmedPerTurn = 32;  // A system call each, and calls are waiting behind them.

}  // namespace

FiberPool::FiberPool(Group& group, size_t stack_bytes)
    : group_(group),
      stacks_(stack_bytes),
      reserve_(new FiberPool(group, stack_bytes, StackAllocator::Share::kThreeQuarters)) {}

FiberPool::~FiberPool() {
  Cancel();
  for (FiberState* fiber : idle_) fiber->Destroy();
}

FiberState* FiberPool::Take() {
  {
    const SpinGuard guard(lock_);
    if (!idle_.empty()) {
      FiberState* fiber = idle_.back();
      idle_.pop_back();
      unused_ = std::min(unused_, idle_.size());
      return fiber;
    }
  }
  const std::optional<Stack> stack = stacks_.Allocate();
  return stack ? FiberState::Create(*stack, this) : nullptr;
}

void FiberPool::Give(FiberState* fiber) {
  {
    const SpinGuard guard(lock_);
    idle_.push_back(fiber);
    if (trimming_ || idle_.size() <= kAlwaysKept) return;
    trimming_ = true;
    unused_ = idle_.size();
  }
  Arm(TimeAfter(kTrimPeriod), group_);
}

bool FiberPool::has_lent() {
  return stacks_.in_use() != idle_.size() || (reserve_ && reserve_->has_lent());
}

void FiberPool::OnExpired() { Post(this, group_); }

void FiberPool::Run() {
  for (int trimmed = 0; trimmed < kTrimmedPerTurn; ++trimmed) {
    lock_.lock();
    if (unused_ <= kAlwaysKept) {
      unused_ = idle_.size();
      const bool again = trimming_ = unused_ > kAlwaysKept;
      lock_.unlock();
      if (again) Arm(TimeAfter(kTrimPeriod), group_);
      return;
    }
    FiberState* fiber = idle_.back();
    idle_.pop_back();
    --unused_;
    lock_.unlock();
    stacks_.Free(fiber->Destroy());
  }
  Post(this, group_);
}

}  // namespace flare::internal
