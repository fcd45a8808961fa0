#include "flare/fiber/internal/context/wait_list.h"

#include <utility>

namespace flare::internal {

WaitList::Guard::~Guard() {
  list_.lock_.unlock();
  while (chosen_) std::exchange(chosen_, chosen_->next_)->waiter_.Wake();
}

void WaitList::Guard::WakeFront() {
  Entry& entry = *list_.first_;
  list_.Unlink(entry);
  *std::exchange(chosen_end_, &entry.next_) = &entry;
}

void WaitList::Guard::WakeAll() {
  while (!empty()) WakeFront();
}

bool WaitList::Wait(Entry& entry, SteadyTime deadline) {
  if (entry.waiter_.WaitUntil(deadline)) return true;
  if (const SpinGuard guard(lock_); entry.listed_) {
    Unlink(entry);
    return false;
  }
  entry.waiter_.Wait();
  return true;
}

void WaitList::Link(Entry& entry, Entry* previous, Entry* next) {
  entry.previous_ = previous;
  entry.next_ = next;
  entry.listed_ = true;
  (previous ? previous->next_ : first_) = &entry;
  (next ? next->previous_ : last_) = &entry;
}

void WaitList::Unlink(Entry& entry) {
  (entry.previous_ ? entry.previous_->next_ : first_) = entry.next_;
  (entry.next_ ? entry.next_->previous_ : last_) = entry.previous_;
  entry.next_ = nullptr;
  entry.listed_ = false;
}

}  // namespace flare::internal
