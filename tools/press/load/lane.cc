#include "tools/press/load/lane.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "flare/fiber/this_fiber.h"

namespace flare::press {
namespace {

// The longest that a pacer waits before it looks whether the run is over.
constexpr std::chrono::milliseconds kLongestWait{20};

// A pacer that is behind lets this many calls leave before it hands out more.
constexpr uint32_t kBurstCalls = 64;

// Calls that never left may be too many to visit, so they are counted in slices of time.
constexpr int kBacklogSlices = 1000;

}  // namespace

Lane::Lane(Books& books, CallerFactory new_caller, uint32_t max_pending,
           const std::optional<Schedule>& schedule)
    : books_(books),
      new_caller_(std::move(new_caller)),
      max_pending_(max_pending),
      schedule_(schedule),
      vacancies_(max_pending) {
  // A fiber starts in the scheduling group of its creator, and threads are dealt the groups in
  // turn. So a new thread for each lane spreads the lanes over the groups.
  std::thread([this] { fiber_ = Fiber([this] { Run(); }); }).join();
}

Lane::~Lane() {
  Stop();
  fiber_.join();
}

void Lane::Stop() {
  stopping_ = true;
  launched_.wait();
}

void Lane::AddUnfinished(SteadyTime now, Tally& sum) {
  for (const auto& slot : slots_) {
    const SteadyTime due = slot->ticket.due.load(std::memory_order_relaxed);
    const SteadyTime left = slot->ticket.left.load(std::memory_order_relaxed);
    const size_t method = slot->ticket.method.load(std::memory_order_relaxed);
    books_.AddUnfinished(due, !schedule_ || left >= due ? method : kNoMethod, 1, now, sum);
    if (due >= books_.start() && due < books_.end() && left >= due) sum.service.Record(now - left);
  }
  if (!schedule_) return;
  schedule_->SkipTo(books_.start());
  const Nanoseconds slice = (books_.end() - schedule_->due()) / kBacklogSlices + Nanoseconds(1);
  while (schedule_->due() < books_.end()) {
    const SteadyTime oldest = schedule_->due();
    const uint64_t count = schedule_->SkipTo(std::min(oldest + slice, books_.EndOfStage(oldest)));
    books_.AddUnfinished(oldest, kNoMethod, count, now, sum);
  }
}

void Lane::Run() {
  if (schedule_) {
    Pace(*schedule_);
  } else {
    while (slots_.size() < max_pending_) AddSlot(&Lane::CallBackToBack);
  }
  launched_.count_down();
  for (const auto& slot : slots_) slot->go.release();
  for (const auto& slot : slots_) slot->fiber.join();
  done_.count_down();
}

Lane::Slot& Lane::AddSlot(void (Lane::*loop)(Slot&)) {
  Slot& slot = *slots_.emplace_back(std::make_unique<Slot>(books_));
  slot.fiber = Fiber([this, loop, &slot] { (this->*loop)(slot); });
  return slot;
}

void Lane::CallBackToBack(Slot& slot) {
  const std::unique_ptr<Caller> caller = new_caller_();
  for (SteadyTime now = ReadSteadyClock(); now < books_.end();) {
    const SteadyTime left = now;
    slot.ticket.method.store(caller->Choose(), std::memory_order_relaxed);
    slot.ticket.due.store(left, std::memory_order_relaxed);
    const std::optional<Fault> fault = caller->Call(slot);
    now = ReadSteadyClock();
    if (!books_.Enter(slot.ticket, left, now, fault)) return;
    // A call may fail without ever waiting, and this fiber would then keep its worker.
    if (fault) this_fiber::Yield();
  }
}

void Lane::Pace(Schedule& schedule) {
  SteadyTime now = ReadSteadyClock();
  SteadyTime full_until;
  uint32_t burst = 0;
  while (schedule.due() < books_.end() && !stopping_.load(std::memory_order_relaxed)) {
    if (schedule.due() > now) {
      this_fiber::SleepUntil(std::min(schedule.due(), now + kLongestWait));
      now = ReadSteadyClock();
      burst = 0;
      continue;
    }
    if (!vacancies_.try_acquire()) {
      const bool acquired = vacancies_.try_acquire_for(kLongestWait);
      full_until = now = ReadSteadyClock();
      if (!acquired) continue;
    }
    Launch(schedule.due(), schedule.due() < full_until);
    schedule.Advance();
    if (++burst % kBurstCalls == 0) this_fiber::Yield();
  }
}

void Lane::Launch(SteadyTime due, bool held) {
  Slot* slot = nullptr;
  if (const std::lock_guard lock(idle_mutex_); !idle_.empty()) {
    slot = idle_.back();
    idle_.pop_back();
  }
  if (slot == nullptr) slot = &AddSlot(&Lane::CallWhenTold);
  slot->ticket.held = held;
  slot->ticket.due.store(due, std::memory_order_relaxed);
  slot->go.release();
}

void Lane::CallWhenTold(Slot& slot) {
  const std::unique_ptr<Caller> caller = new_caller_();
  for (;;) {
    slot.go.acquire();
    if (slot.ticket.due.load(std::memory_order_relaxed) == kNever) return;
    const SteadyTime left = ReadSteadyClock();
    slot.ticket.method.store(caller->Choose(), std::memory_order_relaxed);
    slot.ticket.left.store(left, std::memory_order_relaxed);
    const std::optional<Fault> fault = caller->Call(slot);
    if (!books_.Enter(slot.ticket, left, ReadSteadyClock(), fault)) return;
    {
      const std::lock_guard lock(idle_mutex_);
      idle_.push_back(&slot);
    }
    vacancies_.release();
  }
}

}  // namespace flare::press
