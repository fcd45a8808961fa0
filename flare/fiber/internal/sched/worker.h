// A thread that runs a group's tasks.
//
// All that a worker has yet to do is a task in one of its two queues: sockets to read, the rest of
// an epoll batch, calls, woken fibers and due timers in `ready_`, and output in `corked_`. So it
// holds nothing that another cannot take, and taking over is one operation, Share, which moves both
// queues to the group and wakes somebody. The worker does that itself before a task that is not
// known to be fast. Before a fast one it does nothing, and if it turns out to be wrong about that,
// the monitor does it, when the watchdog calls.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "flare/base/internal/per_thread.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/context/fiber_state.h"
#include "flare/fiber/internal/context/thread_ties.h"
#include "flare/fiber/internal/monitor/sleep_meter.h"
#include "flare/fiber/internal/sched/slow_lane.h"
#include "flare/fiber/internal/sched/task_queue.h"

namespace flare::internal {

class alignas(kCacheLineBytes) Worker {
 public:
  // One stay in user code, which the time of its start identifies. False between stays.
  class Stint {
   public:
    Stint() = default;
    Stint(SteadyTime since, bool fast) : bits_(since.time_since_epoch().count() * 2 + fast) {}

    explicit operator bool() const { return bits_ != 0; }
    bool operator==(const Stint&) const = default;
    SteadyTime since() const { return SteadyTime(Duration(bits_ / 2)); }
    // Whether the task was expected to be fast.
    bool fast() const { return bits_ & 1; }

   private:
    int64_t bits_ = 0;
  };

  struct Counters {
    SoloCounter stints;
    SoloCounter queue_wait_ns;
    SoloCounter steals;
    SoloCounter sleeps;
  };

  Worker(Group& group, int index) : group_(group), index_(index) {}

  // The calling thread's worker, or null. Ask again after every wait.
  static Worker* Current();
  // The same for a signal handler, which must read no thread_local: in a library from dlopen, that
  // may call malloc.
  static Worker* Interrupted();
  // What both return from now on.
  static void SetCurrent(Worker* worker);

  // For the worker's own thread.

  // Returns when the crew stops, or has no more need of this thread.
  void Run();
  // For a Steward, in place of Run: polls once, runs the essential tasks that are ready, and leaves
  // the others to the workers. Returns whether there were any.
  bool RunEssentials();
  // See current.h.
  void Post(Task* task);
  bool PostAfterBatch(Task* task);
  void WindDown() {
    lazy_ = true;
    taken_over_.store({}, std::memory_order_relaxed);
  }
  // Hands over now, as the current fiber is about to block. Returns false if it has said so
  // already.
  bool BeginBlock();
  void EndBlock() { announced_ = Stint(); }
  // Whether the current fiber must keep this thread while it waits.
  bool tied() const { return ties_->any(); }
  // Whether it has passed its method's limit for the sake of a lock.
  bool runs_claimant() const {
    const LaneTicket* ticket = ticket_.load(std::memory_order_relaxed);
    return ticket && SlowLane::IsForClaimants(*ticket);
  }
  FiberState* fiber() const { return fiber_; }
  SteadyTime now() const { return now_; }

  // For any thread.

  // Shares the work of a worker that is in `stint`, and all that it queues during the rest of it.
  // Returns whether there was any.
  bool TakeOver(Stint stint, SteadyTime now);
  bool taken_over(Stint stint) const { return taken_over_.load() == stint; }
  bool announced_block(Stint stint) const { return announced_.load() == stint; }

  Stint stint() const { return stint_.load(std::memory_order_acquire); }
  // These describe the task of a stint, if stint() is the same before and after.
  TaskProfile* profile() const { return profile_.load(std::memory_order_acquire); }
  TaskProfile* owner() const { return owner_.load(std::memory_order_acquire); }
  uint32_t step() const { return step_.load(std::memory_order_acquire); }
  bool counted_by_lane() const { return ticket_.load(std::memory_order_acquire) != nullptr; }
  // The owner of a task that the slow lane does not count, from before it is let past. Or null.
  const TaskProfile* owner_outside_lane() const { return owner_outside_lane_.load(); }
  // Zero while it has no thread.
  pid_t thread_id() const { return thread_id_.load(); }
  TaskQueue& ready() { return ready_; }
  const Counters& counters() const { return counters_; }
  Group& group() const { return group_; }
  int index() const { return index_; }

 private:
  void TakeThread();
  void LeaveThread();

  Task* FindWork();
  Task* PopSlow();
  void DoChores();
  bool Overdue(const TaskQueue& corked) const;
  bool Flush(TaskQueue& corked);
  bool Poll(bool wait);  // Returns whether it took a wake-up.
  void WaitForEvents();
  bool Rest();

  void Execute(Task* task);
  void RunInline(Task* task);
  bool Discard(Task* task);
  void PrepareForSlowTask();
  void FinishSlowTask(Duration held, TaskProfile* owner);
  FiberState* FiberFor(Task* task);
  void AskForWatch(bool fast);
  void WatchWhatIsHeld();
  void RunOnFiber(Task* task);
  void NoteDrain(FiberState* fiber, SteadyTime began);
  void GiveUpThread(Duration held);
  bool Share(SteadyTime now);
  void ShareIfTakenOver();

  FiberState* TakeFiber();
  FiberState* TakeFiberInShortage(Task* task);
  void Recycle(FiberState* fiber);

  Group& group_;
  const int index_;

  SteadyTime now_;           // When the last task or poll ended.
  SteadyTime chores_at_;     // When to poll, even though there is work.
  SteadyTime slow_turn_at_;  // When the slow lane comes before fast work.
  SteadyTime woke_at_;
  Duration last_slow_stint_{};
  std::optional<SleepMeter::Clocks> sample_;  // If this stint is one.
  bool lazy_ = true;        // Whether it expects to look at its queues again within microseconds.
  bool sparse_ = false;     // Whether it wakes too seldom to keep the watchdog fed.
  bool unwatched_ = false;  // Whether no timer runs for this stint: see watchdog.h.
  bool gathering_ = false;  // Whether an inline task runs, whose posts are queued together.
  TaskList gathered_;
  FiberState* fiber_ = nullptr;
  ExceptionState* exceptions_ = nullptr;  // These two are the thread's.
  ThreadTies* ties_ = nullptr;
  std::vector<FiberState*> spare_fibers_;

  TaskQueue ready_;
  TaskQueue corked_;
  std::atomic<Stint> stint_{};
  std::atomic<Stint> taken_over_{};
  std::atomic<Stint> announced_{};
  std::atomic<TaskProfile*> profile_{nullptr};
  std::atomic<TaskProfile*> owner_{nullptr};
  std::atomic<uint32_t> step_{0};
  std::atomic<const LaneTicket*> ticket_{nullptr};  // If the task came through the slow lane.
  std::atomic<const TaskProfile*> owner_outside_lane_{nullptr};
  std::atomic<pid_t> thread_id_{0};
  Counters counters_;
};

}  // namespace flare::internal
