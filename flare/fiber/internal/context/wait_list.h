// The queue of waiters behind every lock, latch, semaphore and condition variable.
//
// No wake is lost: a waiter finds that it must wait, and joins the list, under the same lock under
// which a waker changes that fact and takes it off. A Waiter remembers a Wake that comes early.
//
// A waiter may destroy the list as soon as it is woken: wakes are delivered only after the lock is
// released, and from then on neither side touches the list.
//
// A waiter whose time is up takes the lock and looks. If it is still listed, it leaves. If not, it
// has been chosen, and perhaps given something, so it waits for that wake and reports success.
#pragma once

#include "flare/base/chrono.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/context/waiter.h"

namespace flare::internal {

class WaitList {
 public:
  // One wait. It lives on the waiter's stack.
  class Entry {
   public:
    explicit Entry(bool wants_ownership = false) : wants_ownership_(wants_ownership) {}

    // Whether the waker is to make this waiter the sole owner of the lock that it waits for.
    bool wants_ownership() const { return wants_ownership_; }

   private:
    friend class WaitList;

    Waiter waiter_;
    Entry* previous_ = nullptr;
    Entry* next_ = nullptr;
    bool listed_ = false;
    const bool wants_ownership_;
  };

  // Holds the list's lock, so do not wait while one exists. Its destructor delivers the wakes.
  class [[nodiscard]] Guard {
   public:
    explicit Guard(WaitList& list) : list_(list) { list_.lock_.lock(); }
    ~Guard();
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

    bool empty() const { return list_.first_ == nullptr; }
    const Entry& front() const { return *list_.first_; }

    // The caller must then release the guard and call Wait.
    void PushBack(Entry& entry) { list_.Link(entry, list_.last_, nullptr); }
    void PushFront(Entry& entry) { list_.Link(entry, nullptr, list_.first_); }

    // The list must not be empty.
    void WakeFront();
    void WakeAll();

   private:
    WaitList& list_;
    Entry* chosen_ = nullptr;
    Entry** chosen_end_ = &chosen_;
  };

  constexpr WaitList() = default;
  WaitList(const WaitList&) = delete;
  WaitList& operator=(const WaitList&) = delete;

  // Returns whether `entry` was woken. Either way it is off the list.
  bool Wait(Entry& entry, SteadyTime deadline);

 private:
  void Link(Entry& entry, Entry* previous, Entry* next);
  void Unlink(Entry& entry);

  SpinLock lock_;
  Entry* first_ = nullptr;
  Entry* last_ = nullptr;
};

}  // namespace flare::internal
