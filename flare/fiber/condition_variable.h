#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/context/wait_list.h"

namespace flare::fiber {

// Like std::condition_variable_any, for fibers and plain threads alike. `lock` is usually a
// std::unique_lock<fiber::Mutex>. Waiters are woken in order, and never spuriously.
class ConditionVariable {
 public:
  constexpr ConditionVariable() = default;
  // Every waiter must have been notified, but need not have returned.
  ~ConditionVariable();

  void notify_one();
  void notify_all();

  template <class Lock>
  void wait(Lock& lock) {
    wait_until(lock, internal::kNever);
  }
  template <class Lock, class Predicate>
  void wait(Lock& lock, Predicate done) {
    while (!done()) wait(lock);
  }

  template <class Lock, class Rep, class Period>
  std::cv_status wait_for(Lock& lock, std::chrono::duration<Rep, Period> timeout) {
    return wait_until(lock, internal::TimeAfter(timeout));
  }
  template <class Lock, class Rep, class Period, class Predicate>
  bool wait_for(Lock& lock, std::chrono::duration<Rep, Period> timeout, Predicate done) {
    return wait_until(lock, internal::TimeAfter(timeout), std::move(done));
  }

  template <class Lock, class Clock, class Unit>
  std::cv_status wait_until(Lock& lock, std::chrono::time_point<Clock, Unit> time) {
    const SteadyTime deadline = internal::ToDeadline(time);
    internal::WaitList::Entry entry;
    Enqueue(entry, deadline);
    lock.unlock();
    const bool notified = Wait(entry, deadline);
    lock.lock();
    return notified ? std::cv_status::no_timeout : std::cv_status::timeout;
  }
  template <class Lock, class Clock, class Unit, class Predicate>
  bool wait_until(Lock& lock, std::chrono::time_point<Clock, Unit> time, Predicate done) {
    const SteadyTime deadline = internal::ToDeadline(time);
    while (!done()) {
      if (wait_until(lock, deadline) == std::cv_status::timeout) return done();
    }
    return true;
  }

 private:
  void Enqueue(internal::WaitList::Entry& entry, SteadyTime deadline);
  bool Wait(internal::WaitList::Entry& entry, SteadyTime deadline);

  internal::WaitList waiters_;
  // One whose time runs out just as it is notified still looks at the list, which must outlast it.
  std::atomic<int> timed_waiters_{0};
};

}  // namespace flare::fiber
