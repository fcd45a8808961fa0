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

// Tasks in a row, without the lock. Pass it on with CutAll: a copy would share its tasks.
class TaskList {
 public:
  TaskList() = default;
  TaskList(Task* task, SteadyTime queued_at) : head_(task), tail_(task), size_(1) {
    task->queued_at_ = queued_at;
  }

  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  // When the first was queued, or kNever.
  SteadyTime oldest() const { return empty() ? kNever : head_->queued_at_; }

  void Append(TaskList other) {
    if (other.empty()) return;
    (empty() ? head_ : tail_->next_) = other.head_;
    tail_ = other.tail_;
    size_ += other.size_;
  }
  void Prepend(TaskList other) {
    other.Append(*this);
    *this = other;
  }

  // Null if there is none.
  Task* Pop() {
    if (empty()) return nullptr;
    Task* task = std::exchange(head_, head_->next_);
    // A long list has fallen out of the cache, and each task has to be fetched to find the next.
    if (--size_ >= kColdSize) Prefetch(head_->next_, Task::kCallBytes);
    return task;
  }

  TaskList CutAll() { return std::exchange(*this, {}); }
  // The first `count`, which must be there.
  TaskList Cut(size_t count) {
    if (count == 0) return {};
    TaskList cut(head_, head_->queued_at_);
    for (; cut.size_ < count; ++cut.size_) cut.tail_ = cut.tail_->next_;
    head_ = cut.tail_->next_;
    size_ -= count;
    return cut;
  }

 private:
  static constexpr size_t kColdSize = 64;

  Task* head_ = nullptr;
  Task* tail_ = nullptr;
  size_t size_ = 0;
};

class TaskQueue {
 public:
  // These two take no lock, and may be out of date. A caller that is about to sleep fences first.
  bool empty() const { return oldest() == kNever; }
  SteadyTime oldest() const { return oldest_.load(std::memory_order_relaxed); }

  size_t size() {
    const SpinGuard guard(lock_);
    return tasks_.size();
  }

  void Push(Task* task, SteadyTime now) { Append({task, now}); }

  Task* Pop() {
    if (empty()) return nullptr;
    const SpinGuard guard(lock_);
    Task* task = tasks_.Pop();
    PublishLocked();
    return task;
  }

  // These return whether they moved anything.
  bool Append(TaskList tasks) {
    if (tasks.empty()) return false;
    const SpinGuard guard(lock_);
    if (tasks_.empty()) oldest_.store(tasks.oldest(), std::memory_order_relaxed);
    tasks_.Append(tasks);
    return true;
  }

  bool MoveAllTo(TaskQueue& other) { return other.Append(CutAll()); }

  // For tasks that may have come from `other`: they go to its front, unless older ones wait there.
  bool GiveBackTo(TaskQueue& other) {
    const TaskList all = CutAll();
    if (all.empty()) return false;
    if (all.oldest() > other.oldest()) return other.Append(all);
    const SpinGuard guard(other.lock_);
    other.tasks_.Prepend(all);
    other.PublishLocked();
    return true;
  }

  // Moves the older half, rounded up.
  bool MoveSomeTo(TaskQueue& other) {
    if (empty()) return false;
    TaskList some;
    {
      const SpinGuard guard(lock_);
      some = tasks_.Cut(std::min((tasks_.size() + 1) / 2, kMaxStolen));
      PublishLocked();
    }
    return other.Append(some);
  }

 private:
  static constexpr size_t kMaxStolen = 32;  // Bounds the walk under the lock.

  TaskList CutAll() {
    const SpinGuard guard(lock_);
    oldest_.store(kNever, std::memory_order_relaxed);
    return tasks_.CutAll();
  }

  void PublishLocked() { oldest_.store(tasks_.oldest(), std::memory_order_relaxed); }

  SpinLock lock_;
  TaskList tasks_;
  std::atomic<SteadyTime> oldest_{kNever};
};

}  // namespace flare::internal
