#include "flare/fiber/internal/sched/slow_lane.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace flare::internal {
namespace {

// Turns are measured in time, or a method of short tasks would get less of it than one of long.
constexpr std::chrono::microseconds kTurn{200};
constexpr int kRoomPerClaimant = 8;  // They keep a thread only if they block under their lock.
constexpr int kSweptAtOnce = 1024;   // Of one method: about 0.1 ms.

}  // namespace

// Lists that grew from one entry would lie side by side with other groups' in one cache line.
SlowLane::SlowLane() {
  constexpr size_t kEntries = 2 * kCacheLineBytes / sizeof(void*);
  accounts_.reserve(kEntries);
  waiting_.reserve(kEntries);
  limited_.reserve(kEntries);
}

SlowLane::~SlowLane() = default;

void SlowLane::Push(Task* task, SteadyTime queued_at) {
  const SpinGuard guard(lock_);
  Account& own = AccountOf(task->owner());
  Account& account = task->claims_lock() && own.limit.near ? *own.claimants : own;
  account.QueueFor(*task, account.unswept).Append({task, queued_at});
  // Behind a task that is admitted, one more changes nothing.
  if (account.listed && !account.closed() && !empty()) return;
  Enlist(account);
  Publish();
}

Task* SlowLane::Pop(SteadyTime now, const LaneTicket** ticket) {
  const SpinGuard guard(lock_);
  if (now >= turn_ends_at_) [[unlikely]]
    PassTurnTo(1);
  TaskList* queue = waiting_.empty() ? nullptr : waiting_.front()->Admitted();
  if (!queue && !(queue = SkipKeptBack())) [[unlikely]]
    return nullptr;
  Account& account = *waiting_.front();
  *ticket = &account.ticket;
  if (turn_ends_at_ == kNever) turn_ends_at_ = now + kTurn;
  if (account.held++ >= account.open_below) [[unlikely]]
    return PopBeyondLimit(*queue, ticket);
  account.moved = true;
  return Take(0, *queue);
}

[[gnu::noinline]] Task* SlowLane::PopBeyondLimit(TaskList& queue, const LaneTicket** ticket) {
  Account& account = *waiting_.front();
  Place* const place = account.places.Charge(queue);
  account.led |= !place;
  Task* task = Take(0, queue);
  if (!place) return task;
  *ticket = &place->ticket;
  if (place->id == Task::kUnknownPlace) {
    task->AskForPlace();
  } else if (std::exchange(place->has_pass, false)) {
    task->LeadInDrain(account.drain_began_at);
  }
  return task;
}

// Methods that are kept back lose their turns.
[[gnu::noinline]] TaskList* SlowLane::SkipKeptBack() {
  for (size_t i = 1; i < waiting_.size(); ++i) {
    TaskList* queue = waiting_[i]->Admitted();
    if (!queue) continue;
    PassTurnTo(i);
    return queue;
  }
  return nullptr;
}

[[gnu::noinline]] void SlowLane::PassTurnTo(size_t position) {
  std::rotate(waiting_.begin(), waiting_.begin() + static_cast<ptrdiff_t>(position),
              waiting_.end());
  turn_ends_at_ = kNever;
}

void SlowLane::Release(const LaneTicket* ticket) {
  const SpinGuard guard(lock_);
  Account& account = *ticket->account;
  if (account.held-- < account.open_below && !account.places.in_use()) return;
  account.NoteRelease(ticket->place);  // May free the ticket.
  Publish();
}

bool SlowLane::IsForClaimants(const LaneTicket& ticket) { return ticket.account->for_claimants; }

Task* SlowLane::Surrender(SteadyTime queued_before, const SlowLane& thief) {
  if (oldest() > queued_before && !KeepsWorkFor(thief)) return nullptr;
  const uint64_t unwanted = thief.restricted_.load(std::memory_order_relaxed);
  const SpinGuard guard(lock_);
  for (size_t i = 0; i < waiting_.size(); ++i) {
    TaskList& queue = waiting_[i]->Oldest();
    if (!(waiting_[i]->bit & unwanted) && queue.oldest() <= queued_before) return Take(i, queue);
  }
  return nullptr;
}

bool SlowLane::SetLimits(std::span<const Limit> limits) {
  const SpinGuard guard(lock_);
  for (const Limit& limit : limits) {
    // The crowd has caught up with its leaders. A sweep will find those that still lead.
    Account& account = AccountOf(limit.owner);
    if (limit.crowd_step > account.limit.crowd_step && !account.draining())
      account.unswept.Prepend(account.leaders.CutAll());
  }
  for (Account* account : limited_) {
    const bool named =
        std::ranges::find(limits, account->limit.owner, &Limit::owner) != limits.end();
    if (!named) account->SetLimit({});
  }
  limited_.clear();
  uint64_t restricted = 0;
  for (const Limit& limit : limits) {
    Account& account = *limited_.emplace_back(&AccountOf(limit.owner));
    account.SetLimit(limit);
    if (limit.near) restricted |= account.bit;

    if (!account.claimants) {
      account.claimants = std::make_unique<Account>();
      account.claimants->for_claimants = true;
    }
    const int few = std::max(limit.allowance() / kRoomPerClaimant, 1);
    account.claimants->SetLimit({.threads = few, .threads_for_leaders = few});
    limited_.push_back(account.claimants.get());
  }
  const uint64_t before = restricted_.load(std::memory_order_relaxed);
  if (restricted != before) restricted_.store(restricted);
  PublishUnderLimits();
  return (restricted & ~before) != 0;
}

TaskList SlowLane::Sweep(SteadyTime now) {
  std::vector<Account*> still;
  {
    const SpinGuard guard(lock_);
    for (Account* account : waiting_) {
      if (!std::exchange(account->moved, false)) still.push_back(account);
    }
  }
  TaskList expired;
  for (Account* account : still) SweepAccount(*account, now, &expired);
  return expired;
}

// Tasks are asked without the lock. Should the queue move meanwhile, a newer task may pass them.
void SlowLane::SweepAccount(Account& account, SteadyTime now, TaskList* expired) {
  lock_.lock();
  account.NoteStill(now);
  if (account.drain_began_at == now) last_drain_at_.store(now, std::memory_order_relaxed);
  TaskList unswept = account.unswept.CutAll();
  Publish();
  lock_.unlock();

  TaskList alive;
  for (int i = 0; i < kSweptAtOnce && !unswept.empty(); ++i) {
    Task* task = unswept.Pop();
    (task->Expired(now) ? *expired : alive).Append({task, task->queued_at()});
  }

  const SpinGuard guard(lock_);
  while (Task* task = alive.Pop()) {
    const bool apart = task->claims_lock() && account.limit.near;
    TaskList& queue = apart ? account.claimants->unswept : account.QueueFor(*task, account.swept);
    queue.Append({task, task->queued_at()});
    if (apart) Enlist(*account.claimants);
  }
  account.unswept.Prepend(unswept.empty() ? account.swept.CutAll() : unswept);
  if (!account.empty()) {
    Enlist(account);
  } else if (std::exchange(account.listed, false)) {
    std::erase(waiting_, &account);
    turn_ends_at_ = kNever;
  }
  Publish();
}

inline SlowLane::Account& SlowLane::AccountOf(TaskProfile* owner) {
  const uint32_t number = owner->number();
  return number < accounts_.size() && accounts_[number] ? *accounts_[number] : OpenAccount(owner);
}

[[gnu::noinline]] SlowLane::Account& SlowLane::OpenAccount(TaskProfile* owner) {
  accounts_.resize(std::max<size_t>(accounts_.size(), owner->AssignNumber() + 1));
  std::unique_ptr<Account>& account = accounts_[owner->number()];
  if (!account) account = std::make_unique<Account>();
  account->bit = BitOf(*owner);
  return *account;
}

inline void SlowLane::Enlist(Account& account) {
  if (!std::exchange(account.listed, true)) waiting_.push_back(&account);
}

[[gnu::always_inline]] inline Task* SlowLane::Take(size_t position, TaskList& queue) {
  Account& account = *waiting_[position];
  Task* task = queue.Pop();
  if (account.places.in_use()) [[unlikely]]
    account.places.DropIdle();
  if (account.empty()) {
    account.listed = false;
    waiting_.erase(waiting_.begin() + static_cast<ptrdiff_t>(position));
    if (position == 0) turn_ends_at_ = kNever;
  }
  Publish();
  return task;
}

[[gnu::always_inline]] inline void SlowLane::Publish() {
  if (!limited_.empty()) return PublishUnderLimits();
  oldest_.store(waiting_.empty() ? kNever : waiting_.front()->Oldest().oldest(),
                std::memory_order_relaxed);
}

void SlowLane::PublishUnderLimits() {
  SteadyTime oldest = kNever;
  uint64_t kept_back = 0;
  for (Account* account : waiting_) {
    if (const TaskList* queue = account->Admitted()) {
      oldest = queue->oldest();
      break;
    }
  }
  for (const Account* account : limited_) {
    if (account->listed && account->closed()) kept_back |= account->bit;
  }
  oldest_.store(oldest, std::memory_order_relaxed);
  kept_back_.store(kept_back, std::memory_order_relaxed);
}

}  // namespace flare::internal
