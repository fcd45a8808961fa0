// The run queue: an intrusive FIFO under a spin lock.
//
// A worker's own queue is all but uncontended, so an operation costs one atomic exchange, as it
// would in a lock-free ring. Unlike a ring it cannot fill up, and moving all of it takes constant
// time, which is what a take-over needs. Its length is bounded by whoever admits the tasks.
//
// No operation holds two locks: tasks in transit belong to the thread that moves them, which is in
// framework code and so will deliver them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <utility>

#include "flare/base/chrono.h"
#include "flare/base/internal/prefetch.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/sched/task.h"

namespace flare::internal {

class TaskQueue {
 public:
  // These two take no lock, and may be out of date. A caller that is about to sleep fences first.
  bool empty() const { return oldest() == kNever; }
  SteadyTime oldest() const { return oldest_.load(std::memory_order_relaxed); }

  size_t size() {
    const SpinGuard guard(lock_);
    return tasks_.size;
  }

  static SteadyTime QueuedAt(const Task& task) { return task.queued_at_; }

  void Push(Task* task, SteadyTime now) {
    task->queued_at_ = now;
    Append({task, task, 1});
  }

  Task* Pop() {
    if (empty()) return nullptr;
    const SpinGuard guard(lock_);
    Task* task = CutLocked(1).head;
    // A long queue has fallen out of the cache, and each task has to be fetched to find the next.
    if (tasks_.size >= kColdSize) Prefetch(tasks_.head->next_, kTaskBytes);
    return task;
  }

  // These three return whether they moved anything.
  bool MoveAllTo(TaskQueue& other) { return other.Append(CutAll()); }

  // For tasks that may have come from `other`: they go to its front, unless older ones wait there.
  bool GiveBackTo(TaskQueue& other) {
    const Chain all = CutAll();
    if (all.size == 0 || all.head->queued_at_ > other.oldest()) return other.Append(all);
    other.Prepend(all);
    return true;
  }

  // Moves the older half, rounded up.
  bool MoveSomeTo(TaskQueue& other) {
    if (empty()) return false;
    Chain some;
    {
      const SpinGuard guard(lock_);
      some = CutLocked(std::min((tasks_.size + 1) / 2, kMaxStolen));
    }
    return other.Append(some);
  }

 private:
  static constexpr size_t kMaxStolen = 32;  // Bounds the walk under the lock.

  static constexpr size_t kColdSize = 64;
  static constexpr size_t kTaskBytes = 448;  // About that of a call.

  struct Chain {
    Task* head = nullptr;
    Task* tail = nullptr;
    size_t size = 0;
  };

  bool Append(Chain chain) {
    if (chain.size == 0) return false;
    const SpinGuard guard(lock_);
    if (tasks_.size == 0) {
      tasks_.head = chain.head;
      oldest_.store(chain.head->queued_at_, std::memory_order_relaxed);
    } else {
      tasks_.tail->next_ = chain.head;
    }
    tasks_.tail = chain.tail;
    tasks_.size += chain.size;
    return true;
  }

  void Prepend(Chain chain) {
    const SpinGuard guard(lock_);
    if (tasks_.size == 0) tasks_.tail = chain.tail;
    chain.tail->next_ = std::exchange(tasks_.head, chain.head);
    tasks_.size += chain.size;
    oldest_.store(chain.head->queued_at_, std::memory_order_relaxed);
  }

  Chain CutAll() {
    const SpinGuard guard(lock_);
    oldest_.store(kNever, std::memory_order_relaxed);
    return std::exchange(tasks_, {});
  }

  Chain CutLocked(size_t count) {
    if (tasks_.size == 0) return {};
    Chain cut{tasks_.head, tasks_.head, count};
    for (size_t i = 1; i < count; ++i) cut.tail = cut.tail->next_;
    tasks_.size -= count;
    tasks_.head = tasks_.size ? cut.tail->next_ : nullptr;
    oldest_.store(tasks_.head ? tasks_.head->queued_at_ : kNever, std::memory_order_relaxed);
    return cut;
  }

  SpinLock lock_;
  Chain tasks_;
  std::atomic<SteadyTime> oldest_{kNever};
};

}  // namespace flare::internal
