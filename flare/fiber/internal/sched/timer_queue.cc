#include "flare/fiber/internal/sched/timer_queue.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <span>
#include <utility>

#include "flare/base/internal/prefetch.h"
#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"

namespace flare::internal {
namespace {

constexpr size_t kExpiredPerTurn = 64;  // Bounds the time under the lock, and between polls.
// What a timer wakes is mostly in the frame above it.
constexpr size_t kTimerAndOwnerBytes = 192;

}  // namespace

TimerHeap::~TimerHeap() {
  for (const Entry& entry : entries_) slots_[entry.slot].timer->heap_ = nullptr;
}

void TimerHeap::Push(Timer* timer, SteadyTime deadline) {
  timer->heap_ = this;
  const SpinGuard guard(lock_);
  if (free_slot_ == slots_.size()) slots_.push_back({nullptr, free_slot_ + 1});
  timer->slot_ = std::exchange(free_slot_, slots_[free_slot_].index);
  slots_[timer->slot_].timer = timer;
  entries_.emplace_back();
  Settle(entries_.size() - 1, {deadline, timer->slot_});
}

bool TimerHeap::Remove(Timer* timer) {
  timer->heap_ = nullptr;
  const SpinGuard guard(lock_);
  if (timer->slot_ == Timer::kNotPending) return false;
  RemoveAt(slots_[std::exchange(timer->slot_, Timer::kNotPending)].index);
  return true;
}

// In two passes, so that the timers arrive in the cache together, while the heap settles.
SteadyTime TimerHeap::Expire(SteadyTime now) {
  const SpinGuard guard(lock_);
  Timer* due[kExpiredPerTurn];
  size_t count = 0;
  while (count != kExpiredPerTurn && !entries_.empty() && entries_.front().deadline <= now) {
    Prefetch(due[count++] = RemoveAt(0), kTimerAndOwnerBytes);
  }
  for (Timer* timer : std::span(due, count)) {
    timer->slot_ = Timer::kNotPending;
    timer->OnExpired();
  }
  return entries_.empty() ? kNever : entries_.front().deadline;
}

Timer* TimerHeap::RemoveAt(size_t index) {
  const uint32_t slot = entries_[index].slot;
  const Entry last = entries_.back();
  entries_.pop_back();
  if (index < entries_.size()) Settle(index, last);
  slots_[slot].index = std::exchange(free_slot_, slot);
  return slots_[slot].timer;
}

// Moves the hole up or down to where `entry` belongs.
void TimerHeap::Settle(size_t hole, Entry entry) {
  while (hole > 0 && entries_[(hole - 1) / 2].deadline > entry.deadline) {
    Place(hole, entries_[(hole - 1) / 2]);
    hole = (hole - 1) / 2;
  }
  for (size_t child; (child = 2 * hole + 1) < entries_.size(); hole = child) {
    if (child + 1 < entries_.size() && entries_[child + 1].deadline < entries_[child].deadline) {
      ++child;
    }
    if (entries_[child].deadline >= entry.deadline) break;
    Place(hole, entries_[child]);
  }
  Place(hole, entry);
}

void TimerHeap::Place(size_t index, Entry entry) {
  entries_[index] = entry;
  slots_[entry.slot].index = static_cast<uint32_t>(index);
}

TimerQueue::TimerQueue(Poller& poller, size_t heaps)
    : heaps_(heaps), registration_(poller.Add(this)) {
  const int error = registration_.Watch(kernel_timer_.fd(), EPOLLIN);
  FLARE_CHECK(error == 0, "cannot watch a timer: {}", ErrnoText(error));
}

void TimerQueue::WakeNoLaterThan(SteadyTime deadline) {
  if (deadline >= kernel_deadline_.load(std::memory_order_relaxed)) return;
  const SpinGuard guard(kernel_lock_);
  if (deadline >= kernel_deadline_.load(std::memory_order_relaxed)) return;
  kernel_deadline_.store(deadline, std::memory_order_relaxed);
  kernel_timer_.Set(deadline);
}

void TimerQueue::OnEvents(uint32_t events) {
  if (events & kShutdown) return registration_.Remove(kernel_timer_.fd());
  kernel_deadline_.store(kNever, std::memory_order_relaxed);
  const SteadyTime now = ReadSteadyClock();
  SteadyTime earliest = kNever;
  for (TimerHeap& heap : heaps_) earliest = std::min(earliest, heap.Expire(now));
  if (earliest <= now) return registration_.Raise(EPOLLIN);
  WakeNoLaterThan(earliest);
}

TimerFd::TimerFd() : fd_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
  FLARE_CHECK(fd_.get() >= 0, "cannot create a timer: {}", ErrnoText(errno));
}

void TimerFd::Set(SteadyTime deadline) {
  itimerspec setting{};
  if (deadline != kNever) {
    const int64_t ns = std::max<int64_t>(deadline.time_since_epoch().count(), 1);  // 0 disarms.
    setting.it_value = {.tv_sec = ns / 1'000'000'000, .tv_nsec = ns % 1'000'000'000};
  }
  timerfd_settime(fd_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace flare::internal
