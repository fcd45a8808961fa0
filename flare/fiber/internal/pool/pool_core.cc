// One lock guards it all. An item that comes back, or is new, goes straight to the first caller in
// line, and is idle only if there is none: so nobody can be overtaken. A caller keeps its number
// when the item that it got proves broken.
//
// Every change ends in StartMakers, so whenever a caller waits and there is room, an item is being
// made. Room is given up only after the old item is destroyed, so there are never too many.
//
// It turns nobody away early. That would refuse callers who could be served, and hide the line from
// the server's automatic limit, which alone knows how long a whole call takes.
#include "flare/fiber/internal/pool/pool_core.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "flare/base/internal/abandon.h"
#include "flare/base/internal/backoff.h"
#include "flare/base/internal/forked.h"
#include "flare/base/internal/function.h"
#include "flare/base/internal/metric_report.h"
#include "flare/base/logging.h"
#include "flare/base/metrics.h"
#include "flare/fiber/internal/context/locals.h"
#include "flare/fiber/internal/context/wait_limit.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/lifetime.h"

namespace flare::internal {
namespace {

using Item = std::shared_ptr<void>;

// Callers wait it out, so it is short: to fail them meanwhile would fail some that could be served.
constexpr std::chrono::milliseconds kPauseAfterFailure{100};
// Many more at once would slow each other down, until all of them time out.
constexpr size_t kMaxMakers = 16;

// A fiber that shares nothing with the call that happened to start it, and works for `scope`.
class Chore final : public Task {
 public:
  Chore(TaskProfile* profile, RefPtr<CallScope> scope, Function<void()> body)
      : Task(profile), scope_(std::move(scope)), body_(std::move(body)) {}

 private:
  void Run() override {
    FiberLocals::Current().execution().scope = std::move(scope_);
    body_();
    delete this;
  }

  RefPtr<CallScope> scope_;
  Function<void()> body_;
};

// Many client libraries report a failure by throwing. The text stays in the log, as a handler's.
template <class F>
Status Guarded(std::string_view pool, F work) {
  try {
    return work();
  } catch (const std::exception& error) {
    FLARE_LOG_ERROR_EVERY_SECOND("An item of the pool {} threw: {}", pool, error.what());
  } catch (...) {
    FLARE_LOG_ERROR_EVERY_SECOND("An item of the pool {} threw", pool);
  }
  return Status(WaitFailure::kThrew,
                fmt::format("the pool {} met an exception; see the log", pool));
}

}  // namespace

class PoolState : public std::enable_shared_from_this<PoolState> {
 public:
  PoolState(std::string name, size_t size, PoolCore::Make make, PoolCore::Test is_usable)
      : name_(std::move(name)),
        size_(size),
        make_(std::move(make)),
        is_usable_(std::move(is_usable)) {}

  Expected<PoolLoan> Acquire(SteadyTime deadline);
  void GiveBack(Item item);
  void Discard(Item item);
  void Mend(Item item, PoolCore::Test mend);
  void Close();

 private:
  struct Caller {
    CancelSignal answered;
    Item item;
    Status failure;
  };

  Expected<Item> Take(uint64_t* number, const WaitLimit& limit);
  Status GiveUp(const WaitLimit& limit);
  bool Passes(const PoolCore::Test& test, const Item& item) const;
  void MakeOne();
  void Report(MetricReport& report);

  // These need the lock.
  void Offer(Item item);
  void FailCallersUpTo(uint64_t number, const Status& failure);
  void StartMakers();
  void StartChore(Function<void()> body);

  const std::string name_;
  const size_t size_;
  PoolCore::Make make_;
  const PoolCore::Test is_usable_;
  TaskProfile* const profile_ = TaskProfile::Named("pool " + name_);
  const RefPtr<CallScope> closing_ = MakeRef<CallScope>(kNever);
  CancelSignal chores_ended_;  // Once it is closed.

  std::mutex mutex_;
  std::vector<Item> idle_;            // The latest is lent first, as it is the warmest.
  std::map<uint64_t, Caller*> line_;  // By their numbers, which count arrivals from 1.
  uint64_t arrivals_ = 0;
  size_t items_ = 0;  // Idle or not.
  size_t makers_ = 0;
  size_t chores_ = 0;
  bool closed_ = false;
  Status make_failure_;  // Of the latest try.
  SteadyTime next_try_;
  uint64_t discarded_ = 0;
  uint64_t make_failures_ = 0;
  uint64_t gave_up_ = 0;

  Histogram wait_time_{"flare_pool_wait_seconds",
                       "Time from asking a pool for an item to getting one, or failing.",
                       {{"pool", name_}}};
  MetricSource source_{[this](MetricReport& report) { Report(report); }};
};

Expected<PoolLoan> PoolState::Acquire(SteadyTime deadline) {
  if (const char* refusal = WhyNoRuntime()) return Status(WaitFailure::kNoRuntime, refusal);
  const WaitLimit limit = WaitLimit::OfCall(deadline);
  const SteadyTime began = ReadSteadyClock();
  uint64_t number = 0;
  Expected<Item> item = Take(&number, limit);
  while (item && is_usable_ && !Passes(is_usable_, *item)) {
    Discard(*std::move(item));
    item = limit.reached() ? GiveUp(limit) : Take(&number, limit);
  }
  wait_time_.Observe(ReadSteadyClock() - began);
  if (!item) return std::move(item).error();
  return PoolLoan(shared_from_this(), *std::move(item));
}

Expected<Item> PoolState::Take(uint64_t* number, const WaitLimit& limit) {
  if (limit.cancelled()) return GiveUp(limit);
  std::unique_lock lock(mutex_);
  if (*number == 0) *number = ++arrivals_;
  if (!idle_.empty()) {
    Item item = std::move(idle_.back());
    idle_.pop_back();
    return item;
  }
  Caller caller;
  line_.emplace(*number, &caller);
  StartMakers();
  lock.unlock();
  limit.Await(caller.answered);
  lock.lock();
  line_.erase(*number);
  if (!caller.failure.ok()) return std::move(caller.failure);
  if (caller.item && !limit.reached()) return std::move(caller.item);
  if (caller.item) Offer(std::move(caller.item));  // The next may still have time to use it.
  lock.unlock();
  return GiveUp(limit);
}

Status PoolState::GiveUp(const WaitLimit& limit) {
  const std::lock_guard lock(mutex_);
  ++gave_up_;
  return limit.GiveUp(
      fmt::format("the pool {}, which has lent {} of {}{}{}", name_, items_ - idle_.size(), size_,
                  make_failure_.ok() ? "" : " and cannot make more: ", make_failure_.message()));
}

bool PoolState::Passes(const PoolCore::Test& test, const Item& item) const {
  bool passes = false;
  Guarded(name_, [&] {
    passes = test(item.get());
    return Status();
  });
  return passes;
}

void PoolState::GiveBack(Item item) {
  std::unique_lock lock(mutex_);
  if (!closed_) return Offer(std::move(item));
  lock.unlock();
  Discard(std::move(item));
}

void PoolState::Discard(Item item) {
  item.reset();
  const std::lock_guard lock(mutex_);
  --items_;
  ++discarded_;
  StartMakers();
}

void PoolState::Mend(Item item, PoolCore::Test mend) {
  const RuntimeHold hold;
  std::unique_lock lock(mutex_);
  if (closed_ || hold.refusal()) {
    lock.unlock();
    return Discard(std::move(item));
  }
  StartChore([this, item = std::move(item), mend = std::move(mend)]() mutable {
    Passes(mend, item) ? GiveBack(std::move(item)) : Discard(std::move(item));
  });
}

void PoolState::Close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const bool busy = chores_ > 0;
  lock.unlock();
  if (busy && !FibersAreGone()) {
    closing_->Cancel();
    chores_ended_.WaitUntil(kNever);
  }
  lock.lock();
  const std::vector<Item> idle = std::exchange(idle_, {});
  const PoolCore::Make make = chores_ == 0 ? std::exchange(make_, nullptr) : nullptr;
  items_ -= idle.size();
  lock.unlock();
}

void PoolState::Offer(Item item) {
  if (line_.empty()) return idle_.push_back(std::move(item));
  Caller& first = *line_.extract(line_.begin()).mapped();
  first.item = std::move(item);
  first.answered.Cancel();
}

void PoolState::FailCallersUpTo(uint64_t number, const Status& failure) {
  while (!line_.empty() && line_.begin()->first <= number) {
    Caller& first = *line_.extract(line_.begin()).mapped();
    first.failure = failure;
    first.answered.Cancel();
  }
}

// While making fails, one tries for all.
void PoolState::StartMakers() {
  const size_t most = make_failure_.ok() ? kMaxMakers : 1;
  while (items_ + makers_ < size_ && makers_ < std::min(line_.size(), most)) {
    const RuntimeHold hold;
    if (hold.refusal()) {
      return FailCallersUpTo(arrivals_, Status(WaitFailure::kNoRuntime, hold.refusal()));
    }
    ++makers_;
    StartChore([this] { MakeOne(); });
  }
}

void PoolState::StartChore(Function<void()> body) {
  ++chores_;
  Post(new Chore(profile_, closing_, [self = shared_from_this(), body = std::move(body)]() mutable {
    std::exchange(body, nullptr)();
    const std::lock_guard lock(self->mutex_);
    if (--self->chores_ == 0 && self->closed_) self->chores_ended_.Cancel();
  }));
}

void PoolState::MakeOne() {
  std::unique_lock lock(mutex_);
  if (const SteadyTime due = next_try_; !make_failure_.ok()) {
    lock.unlock();
    closing_->WaitUntil(due);
    lock.lock();
  }
  if (closed_) {
    --makers_;
    return;
  }
  const uint64_t last_before_try = arrivals_;
  lock.unlock();

  Item item;
  Status failure = Guarded(name_, [&] {
    Expected<Item> made = make_();
    if (!made) return std::move(made).error();
    item = *std::move(made);
    return Status();
  });
  if (!item && failure.ok()) {
    failure = Status(WaitFailure::kThrew, fmt::format("the pool {} was given no item", name_));
  }

  lock.lock();
  --makers_;
  make_failure_ = std::move(failure);
  if (item) {
    ++items_;
    Offer(std::move(item));
  } else {
    ++make_failures_;
    next_try_ = TimeAfter(Jitter(kPauseAfterFailure));
    // As long as there are other items, the callers may yet get one of those.
    if (items_ + makers_ == 0) FailCallersUpTo(last_before_try, make_failure_);
  }
  StartMakers();
}

void PoolState::Report(MetricReport& report) {
  const MetricLabels labels{{"pool", name_}};
  const auto gauge = [&](std::string_view name, std::string_view help, size_t value) {
    report.Gauge(name, help, static_cast<double>(value), labels);
  };
  const auto counter = [&](std::string_view name, std::string_view help, uint64_t value) {
    report.Counter(name, help, static_cast<double>(value), labels);
  };
  const std::lock_guard lock(mutex_);
  gauge("flare_pool_size", "The most items that a pool may have.", size_);
  gauge("flare_pool_idle", "Items that are ready to be lent.", idle_.size());
  gauge("flare_pool_lent", "Items that are in use, or being mended.", items_ - idle_.size());
  gauge("flare_pool_waiting", "Callers that are waiting for an item.", line_.size());
  counter("flare_pool_gave_up_total", "Waits that timed out or were cancelled.", gave_up_);
  counter("flare_pool_discarded_total", "Items that were found broken.", discarded_);
  counter("flare_pool_make_failures_total", "Items that could not be made.", make_failures_);
}

// In a forked child the items are the parent's, and destroying one might say goodbye to its peer.
PoolLoan::~PoolLoan() {
  if (!item_) return;
  InForkedChild() ? Abandon(std::move(item_)) : pool_->GiveBack(std::move(item_));
}

void PoolLoan::Discard() {
  if (!item_) return;
  InForkedChild() ? Abandon(std::move(item_)) : pool_->Discard(std::move(item_));
}

void PoolLoan::Mend(PoolCore::Test mend) {
  if (!item_) return;
  InForkedChild() ? Abandon(std::move(item_)) : pool_->Mend(std::move(item_), std::move(mend));
}

PoolCore::PoolCore(std::string name, size_t size, Make make, Test is_usable)
    : state_([&] {
        FLARE_CHECK(size > 0 && make, "the pool \"{}\" needs a size and a way to make items", name);
        return std::make_shared<PoolState>(std::move(name), size, std::move(make),
                                           std::move(is_usable));
      }()) {}

PoolCore::~PoolCore() { InForkedChild() ? Abandon(state_) : state_->Close(); }

Expected<PoolLoan> PoolCore::Acquire(SteadyTime deadline) { return state_->Acquire(deadline); }

}  // namespace flare::internal
