#include "flare/fiber/internal/sched/slow_lane.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

namespace flare::internal {
namespace {

// Turns are measured in time, or a method of short tasks would get less of it than one of long.
constexpr std::chrono::microseconds kTurn{200};
constexpr int kRoomPerClaimant = 8;  // They keep a thread only if they block under their lock.
constexpr int kSweptAtOnce = 1024;   // Of one method: about 0.1 ms.

// Takes out the task that began first, if any has begun.
TaskList CutEldest(TaskList* tasks) {
  SteadyTime first = kNever;
  TaskList before;
  TaskList eldest;
  TaskList after;
  while (Task* task = tasks->Pop()) {
    if (task->began() < first) {
      first = task->began();
      before.Append(std::exchange(eldest, {task, task->queued_at()}));
      before.Append(after.CutAll());
    } else {
      after.Append({task, task->queued_at()});
    }
  }
  tasks->Append(before);
  tasks->Append(after);
  return eldest;
}

}  // namespace

struct alignas(kCacheLineBytes) SlowLane::Account {
  // The queue that a thief takes from, which may be empty.
  TaskList& Oldest() {
    TaskList& younger = swept.empty() ? unswept : swept;
    return !leaders.empty() && leaders.oldest() < younger.oldest() ? leaders : younger;
  }

  // The queue whose first task may have a thread, or null.
  TaskList* Admitted() {
    TaskList& queue = held < limit.threads ? Oldest() : leaders;
    return !queue.empty() && held < limit.threads_for_leaders ? &queue : nullptr;
  }

  // For a sweep that finds it still. The nth guess comes n sweeps after the one before, and guesses
  // use only half of the leaders' room, so that a long wait does not spend it all on wrong ones.
  bool TakeGuess() {
    if (held < limit.threads || held >= std::midpoint(limit.threads_for_leaders, limit.threads) ||
        ++still_sweeps <= guesses) {
      return false;
    }
    still_sweeps = 0;
    ++guesses;
    return true;
  }

  bool empty() const { return leaders.empty() && swept.empty() && unswept.empty(); }

  Limit limit;
  uint64_t bit = 0;
  int held = 0;
  int guesses = 0;  // Since its threads last fell below the limit.
  int still_sweeps = 0;
  bool for_claimants = false;
  bool listed = false;  // In waiting_.
  bool moved = true;    // Since the last sweep.
  TaskList leaders;
  TaskList swept;  // These two are one queue, parted where the next sweep begins.
  TaskList unswept;
  std::unique_ptr<Account> claimants;  // From its first limit on. They are counted apart.
};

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
  const bool leads = task->step() > account.limit.crowd_step;
  (leads ? account.leaders : account.unswept).Append({task, queued_at});
  // Behind a task that is admitted, one more changes nothing.
  if (account.listed && account.held < account.limit.threads && !empty()) return;
  Enlist(account);
  Publish();
}

Task* SlowLane::Pop(SteadyTime now, Account** account) {
  const SpinGuard guard(lock_);
  if (now >= turn_ends_at_) [[unlikely]]
    PassTurnTo(1);
  TaskList* queue = waiting_.empty() ? nullptr : waiting_.front()->Admitted();
  if (!queue && !(queue = SkipKeptBack())) [[unlikely]]
    return nullptr;
  *account = waiting_.front();
  ++(*account)->held;
  if (turn_ends_at_ == kNever) turn_ends_at_ = now + kTurn;
  return Take(0, *queue);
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

void SlowLane::Release(Account* account) {
  const SpinGuard guard(lock_);
  if (account->held-- < account->limit.threads) return;
  if (account->held < account->limit.threads) account->guesses = 0;
  Publish();
}

bool SlowLane::IsForClaimants(const Account& account) { return account.for_claimants; }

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
    if (limit.crowd_step > account.limit.crowd_step)
      account.unswept.Prepend(account.leaders.CutAll());
  }
  for (Account* account : limited_) account->limit = {};
  limited_.clear();
  uint64_t restricted = 0;
  for (const Limit& limit : limits) {
    Account& account = *limited_.emplace_back(&AccountOf(limit.owner));
    account.limit = limit;
    if (limit.near) restricted |= account.bit;

    if (!account.claimants) {
      account.claimants = std::make_unique<Account>();
      account.claimants->for_claimants = true;
    }
    const int few = std::max((limit.threads_for_leaders - limit.threads) / kRoomPerClaimant, 1);
    account.claimants->limit = {.threads = few, .threads_for_leaders = few};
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
  TaskList unswept = account.unswept.CutAll();
  const Limit limit = account.limit;
  const bool guess = account.TakeGuess();
  Account* const apart = limit.near ? account.claimants.get() : nullptr;
  Publish();
  lock_.unlock();

  TaskList claimants;
  TaskList leaders;
  TaskList swept;
  for (int i = 0; i < kSweptAtOnce && !unswept.empty(); ++i) {
    Task* task = unswept.Pop();
    TaskList& place = task->Expired(now)                ? *expired
                      : task->claims_lock() && apart    ? claimants
                      : task->step() > limit.crowd_step ? leaders
                                                        : swept;
    place.Append({task, task->queued_at()});
  }
  if (guess && leaders.empty()) leaders = CutEldest(&swept);

  const SpinGuard guard(lock_);
  if (!claimants.empty()) {
    apart->unswept.Append(claimants);
    Enlist(*apart);
  }
  account.leaders.Append(leaders);
  account.swept.Append(swept);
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
  account.moved = true;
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
    if (account->listed && account->held >= account->limit.threads) kept_back |= account->bit;
  }
  oldest_.store(oldest, std::memory_order_relaxed);
  kept_back_.store(kept_back, std::memory_order_relaxed);
}

}  // namespace flare::internal
