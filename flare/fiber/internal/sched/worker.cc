#include "flare/fiber/internal/sched/worker.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "flare/base/logging.h"
#include "flare/fiber/internal/context/fiber_switch.h"
#include "flare/fiber/internal/sched/group.h"

namespace flare::internal {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr microseconds kChorePeriod{200};  // A poll costs about a four-hundredth of this.
constexpr microseconds kMaxCorkAge{200};
constexpr microseconds kMaxPatience{900};
constexpr int kBacklogPerPatience = 5;
constexpr microseconds kFastHeadStart{100};  // Lets a burst's fast calls out before its slow ones.
constexpr milliseconds kMaxFastTurn{10};
constexpr microseconds kTimeToWake{20};  // The kernel adds 50 of slack.
constexpr Duration kLongStint = 100 * kTimeToWake;
constexpr size_t kMaxSpareFibers = 16;

// How long input may stay unread, and output corked. Behind a backlog, reads and writes are what
// the next calls wait for, so fewer of them shorten every call.
Duration Patience(Group& group, SteadyTime now) {
  const Duration backlog = now - std::min(group.slow_lane().oldest(), now);
  return std::clamp<Duration>(backlog / kBacklogPerPatience, kMaxCorkAge, kMaxPatience);
}

}  // namespace

void Worker::TakeThread() {
  SetCurrent(this);
  thread_id_ = gettid();
  exceptions_ = ExceptionState::OfThisThread();
  ties_ = &TiesOfThisThread();
  spare_fibers_.reserve(kMaxSpareFibers);
  now_ = ReadSteadyClock();
}

void Worker::LeaveThread() {
  for (FiberState* fiber : spare_fibers_) fiber->pool()->Give(fiber);
  spare_fibers_.clear();
  thread_id_ = 0;
  SetCurrent(nullptr);
}

void Worker::Run() {
  TakeThread();
  Crew& crew = group_.crew();
  while (!crew.stopping() && (!crew.has_surplus() || Rest())) {
    if (Task* task = FindWork()) {
      Execute(task);
    } else {
      WaitForEvents();
    }
  }
  if (crew.stopping()) group_.idle().WakeOne();
  LeaveThread();
}

bool Worker::RunEssentials() {
  TakeThread();
  // A wake-up may be an order to stop or to park, which only the worker that it was for can obey.
  if (Poll(/*wait=*/false)) group_.idle().WakeOne();
  group_.fast_lane().MoveAllTo(ready_);
  const size_t count = ready_.size();
  for (size_t i = 0; i < count; ++i) {
    Task* task = ready_.Pop();
    if (!task) break;  // A slow one has shared the rest.
    if (task->kind() == Task::Kind::kInline) {
      RunInline(task);
    } else if (!Discard(task)) {
      task->essential() ? RunOnFiber(task) : group_.slow_lane().Push(task, task->queued_at());
    }
  }
  Flush(corked_);
  Flush(group_.corked());
  Share(now_);  // Last, as flushing posts tasks too, and nobody steals from this worker.
  LeaveThread();
  return count > 0;
}

inline Task* Worker::FindWork() {
  if (now_ >= chores_at_) DoChores();
  if (Overdue(corked_)) Flush(corked_);
  if (Overdue(group_.corked())) Flush(group_.corked());
  if (now_ >= slow_turn_at_) {
    if (Task* task = PopSlow()) return task;
  }
  do {
    if (ready_.empty()) group_.fast_lane().MoveSomeTo(ready_);
    if (Task* task = ready_.Pop()) return task;
    if (Task* task = PopSlow()) return task;
  } while (Flush(corked_) || Flush(group_.corked()));  // The batch is over.

  Task* stolen = group_.Steal(*this, now_);
  if (stolen) counters_.steals.Add();
  return stolen;
}

inline Task* Worker::PopSlow() {
  if (group_.slow_lane().empty()) return nullptr;
  const LaneTicket* ticket = nullptr;
  Task* task = group_.slow_lane().Pop(now_, &ticket);
  ticket_.store(ticket, std::memory_order_release);
  return task;
}

// What a worker that never runs out of tasks must still do now and then.
void Worker::DoChores() {
  group_.fast_lane().MoveSomeTo(ready_);
  // While slow work waits, most input can only join it, so one poll serves the whole group.
  if (group_.idle().size() == 0 &&
      (group_.slow_lane().empty() || group_.TakePollTurn(now_, Patience(group_, now_)))) {
    Poll(/*wait=*/false);
  }
  chores_at_ = now_ + kChorePeriod;
  const SteadyTime oldest = ready_.oldest();
  if (oldest != kNever && group_.FindHelper(now_ - oldest)) ready_.GiveBackTo(group_.fast_lane());
  group_.CallForHelp(now_);
}

inline bool Worker::Overdue(const TaskQueue& corked) const {
  const SteadyTime oldest = corked.oldest();
  return oldest <= now_ - kMaxCorkAge && oldest <= now_ - Patience(group_, now_);
}

bool Worker::Flush(TaskQueue& corked) {
  if (corked.empty()) return false;
  const SteadyTime began = now_;
  // Others may keep adding to the group's queue: leave that to the next flush.
  for (Task* task = corked.Pop(); task; task = corked.oldest() <= began ? corked.Pop() : nullptr) {
    task->Run();
  }
  now_ = ReadSteadyClock();
  return true;
}

bool Worker::Poll(bool wait) {
  const auto [now, woken, more] = group_.poller().Poll(wait, ready_);
  now_ = now;
  if (more) group_.ReturnPollTurn();
  if (wait) group_.idle().Leave();
  if (woken) group_.idle().OnWoken();
  return woken;
}

void Worker::WaitForEvents() {
  group_.idle().Enter();
  if (group_.has_shared_work() || group_.crew().stopping()) return group_.idle().Leave();
  if (sparse_) group_.watchdog().Disarm();
  counters_.sleeps.Add();
  Poll(/*wait=*/true);
  sparse_ = now_ - std::exchange(woke_at_, now_) > Watchdog::kTimeout;
  chores_at_ = now_ + kChorePeriod;
  slow_turn_at_ = now_ + kFastHeadStart;
}

bool Worker::Rest() {
  Flush(corked_);
  Share(now_);
  group_.watchdog().EndUnwatchedStints();
  const bool needed = group_.crew().Rest(*this);
  now_ = ReadSteadyClock();
  return needed;
}

// It cannot block, so nothing is lost by keeping what it posts from other workers until it ends.
void Worker::RunInline(Task* task) {
  gathering_ = true;
  task->Run();
  gathering_ = false;
  ready_.Append(gathered_.CutAll());
  now_ = ReadSteadyClock();
}

// This and RunOnFiber are inlined for the sake of Enter.
[[gnu::always_inline]] inline void Worker::Execute(Task* task) {
  if (task->kind() == Task::Kind::kInline) return RunInline(task);
  SlowLane& lane = group_.slow_lane();
  const LaneTicket* const ticket = ticket_.load(std::memory_order_relaxed);
  if (!Discard(task)) {
    owner_outside_lane_.store(ticket ? nullptr : task->owner(), std::memory_order_relaxed);
    const bool kept_back = !ticket && lane.Restricts(*task);
    kept_back ? lane.Push(task, task->queued_at()) : RunOnFiber(task);
    owner_outside_lane_.store(nullptr, std::memory_order_relaxed);
  }
  if (ticket) {
    ticket_.store(nullptr, std::memory_order_release);
    lane.Release(ticket);
  }
}

// Returns whether the task was no longer wanted, and is gone.
inline bool Worker::Discard(Task* task) {
  if (task->kind() != Task::Kind::kStart || !task->Expired(now_) || !task->GiveUp()) return false;
  now_ = ReadSteadyClock();
  return true;
}

void Worker::PrepareForSlowTask() {
  // Replies may stay corked, to share a write with the next ones, if some worker is sure to come by
  // soon. Each does so once in a stint.
  const bool soon = last_slow_stint_ < kMaxCorkAge * group_.crew().active();
  if (!soon || group_.idle().size() > 0) Flush(corked_);
  if (!ready_.empty() || !corked_.empty() || group_.has_shared_work()) {
    Share(now_);
    now_ = ReadSteadyClock();
  }
}

inline void Worker::FinishSlowTask(Duration held, TaskProfile* owner) {
  if (sample_) [[unlikely]] {
    group_.sleep_meter().End(*sample_, owner);
    sample_.reset();
    now_ = ReadSteadyClock();
  }
  // Fast work gets as much time as slow work has just had, if there is that much.
  last_slow_stint_ = held;
  slow_turn_at_ = now_ + std::min<Duration>(held, kMaxFastTurn);
}

// Null if there is no stack for it. The task is then gone, or queued again.
inline FiberState* Worker::FiberFor(Task* task) {
  if (task->kind() == Task::Kind::kResume) {
    auto* fiber = static_cast<FiberState*>(task);
    fiber->PrefetchFrames();
    return fiber;
  }
  FiberState* fiber = TakeFiber();
  if (!fiber) [[unlikely]]
    fiber = TakeFiberInShortage(task);
  if (fiber) fiber->Assign(task);
  return fiber;
}

[[gnu::cold]] FiberState* Worker::TakeFiberInShortage(Task* task) {
  FLARE_LOG_ERROR_EVERY_SECOND("Out of memory or mappings for fiber stacks.");
  if (task->GiveUp()) return nullptr;
  if (FiberState* fiber = group_.fibers().TakeFromReserve()) return fiber;
  group_.slow_lane().Push(task, now_);
  std::this_thread::sleep_for(kChorePeriod);
  now_ = ReadSteadyClock();
  slow_turn_at_ = now_ + kFastHeadStart;
  return nullptr;
}

// Before a stint, when the watchdog is hungry.
void Worker::AskForWatch(bool fast) {
  const bool alone = ready_.empty() && corked_.empty() && !group_.has_shared_work();
  unwatched_ = !group_.watchdog().Feed(now_, !fast, alone);
  if (unwatched_) return;
  if (!fast && group_.sleep_meter().wanted()) sample_ = group_.sleep_meter().Begin();
  now_ = ReadSteadyClock();
}

// An unwatched stint has queued something, which would be stranded if it then blocked.
void Worker::WatchWhatIsHeld() {
  if (fiber_->context()->finishing) return;
  unwatched_ = false;
  group_.watchdog().Feed(ReadSteadyClock(), /*slow_task=*/false);
}

[[gnu::always_inline]] inline void Worker::RunOnFiber(Task* task) {
  TaskProfile* const profile = task->profile();
  const bool fast = profile->fast(group_.index());
  if (!fast) PrepareForSlowTask();
  FiberState* const fiber = FiberFor(task);
  if (!fiber) return;
  if (group_.watchdog().hungry(now_)) AskForWatch(fast);
  const SteadyTime began = now_;
  counters_.stints.Add();
  counters_.queue_wait_ns.Add(std::max(began - task->queued_at(), Duration{}).count());

  lazy_ = fast;
  fiber_ = fiber;
  *ties_ = {};  // A lock that an earlier task never unlocked is not this one's.
  profile_.store(profile, std::memory_order_release);
  owner_.store(fiber->owner(), std::memory_order_release);
  step_.store(fiber->step(), std::memory_order_release);
  stint_.store(Stint(began, fast), std::memory_order_release);
  const FiberState::Handoff handoff = Enter(*fiber, &group_, exceptions_);
  stint_.store({}, std::memory_order_release);
  fiber_ = nullptr;
  lazy_ = true;
  unwatched_ = false;

  const SteadyTime nearly_done_at = fiber->context()->nearly_done_at;
  now_ = nearly_done_at > began ? nearly_done_at : ReadSteadyClock();
  profile->Record(group_.index(), now_ - began);
  fiber->NoteRun(now_ - began);
  if (!fast) FinishSlowTask(now_ - began, fiber->owner());
  owner_outside_lane_.store(nullptr, std::memory_order_relaxed);  // Before the fiber can run again.
  const bool restricted = group_.slow_lane().Restricts(*fiber);
  if (restricted) [[unlikely]]
    NoteDrain(fiber, began);
  handoff.function ? handoff.function(fiber, handoff.argument) : Recycle(fiber);
  if (restricted) [[unlikely]]
    GiveUpThread(now_ - began);
}

void Worker::NoteDrain(FiberState* fiber, SteadyTime began) {
  const SteadyTime drain_at = group_.slow_lane().last_drain_at();
  if (began <= drain_at) fiber->LeadInDrain(drain_at);
}

// After a stint of a method that is near its limit.
void Worker::GiveUpThread(Duration held) {
  if (!counted_by_lane()) {
    group_.watchdog().Bark();  // The limit allowed for this thread, and the monitor must undo that.
  } else if (held >= kLongStint && group_.slow_lane().keeps_back()) {
    // The stint may have freed what others sleep on. Pools are seldom fair: if the next call took
    // it before they could wake, and so did each after it, they would never have it.
    Flush(corked_);
    Share(now_);
    std::this_thread::sleep_for(kTimeToWake);
    now_ = ReadSteadyClock();
  }
}

void Worker::Post(Task* task) {
  if (!lazy_) {
    const SteadyTime now = ReadSteadyClock();
    group_.Enqueue(task, now);
    return group_.CallForHelp(now);
  }
  if (task->fast(group_.index())) {
    if (gathering_) return gathered_.Append({task, now_});
    ready_.Push(task, now_);
  } else {
    group_.slow_lane().Push(task, now_);
    std::atomic_thread_fence(std::memory_order_seq_cst);  // TakeOver does not lock this queue.
  }
  ShareIfTakenOver();
}

bool Worker::PostAfterBatch(Task* task) {
  if (!lazy_) return false;
  // now_ is when the task began, which would make a slow task's reply look overdue at once.
  corked_.Push(task, fiber_ && !stint().fast() ? ReadSteadyClock() : now_);
  ShareIfTakenOver();
  return true;
}

// TakeOver marks the stint and then empties the queue; the caller has pushed and now looks for the
// mark. The queue's lock orders the two, so the task is not left behind.
void Worker::ShareIfTakenOver() {
  if (unwatched_) [[unlikely]]
    WatchWhatIsHeld();
  if (!fiber_ || !taken_over(stint())) [[likely]]
    return;
  lazy_ = false;
  Share(ReadSteadyClock());
}

bool Worker::BeginBlock() {
  if (!fiber_) return false;
  const bool first = announced_.exchange(stint()) != stint();
  lazy_ = false;
  Flush(corked_);
  TakeOver(stint(), ReadSteadyClock());
  if (group_.idle().size() == 0) group_.watchdog().Bark();
  return first;
}

bool Worker::TakeOver(Stint stint, SteadyTime now) {
  taken_over_ = stint;
  return Share(now);
}

bool Worker::Share(SteadyTime now) {
  const bool had_tasks = ready_.GiveBackTo(group_.fast_lane());
  const bool had_output = corked_.MoveAllTo(group_.corked());
  group_.CallForHelp(now);
  return had_tasks || had_output;
}

inline FiberState* Worker::TakeFiber() {
  if (spare_fibers_.empty()) return group_.fibers().Take();
  FiberState* fiber = spare_fibers_.back();
  spare_fibers_.pop_back();
  return fiber;
}

inline void Worker::Recycle(FiberState* fiber) {
  if (spare_fibers_.size() < kMaxSpareFibers && fiber->pool() == &group_.fibers()) {
    spare_fibers_.push_back(fiber);
  } else {
    fiber->pool()->Give(fiber);
  }
}

}  // namespace flare::internal
