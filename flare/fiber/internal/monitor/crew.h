#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/diagnosis/overflow_trap.h"
#include "flare/fiber/internal/sched/scheduler_options.h"

namespace flare::internal {

class Group;
class Worker;

// A group's threads. The monitor says how many should be active. A few more are parked, outside the
// epoll set: a limit on threads shows only when one cannot be made, and by then some must be left
// to share out. No thread is special: a spare worker is one more of the same, and any may be the
// one that goes. Thread-safe.
class Crew {
 public:
  Crew(Group& group, int size, int max_spares, const SchedulerOptions& options);
  ~Crew();

  // Every worker that has ever had a thread. They stay until the crew is destroyed.
  std::span<const std::unique_ptr<Worker>> workers() const {
    return {workers_.data(), worker_count_.load(std::memory_order_acquire)};
  }

  // How many are active while no handler holds any.
  int size() const { return size_.load(std::memory_order_relaxed); }
  void SetSize(int size);
  int max_size() const { return static_cast<int>(workers_.size()); }
  bool can_grow() const { return max_size() > size(); }
  int active() const { return active_.load(); }
  bool has_surplus() const { return active() > target_.load(std::memory_order_relaxed); }
  bool stopping() const { return stopping_.load(); }
  uint64_t threads_started() const { return threads_started_.load(std::memory_order_relaxed); }

  // Starts parked threads, or has them exit, until there are enough for `active` and a few more.
  // Returns the most that the crew can have: max_size(), or fewer if no more can be made.
  int Recruit(int active);
  // Unparks threads, or has them park, until `target` are active, as far as there are threads.
  void Activate(int target);
  // Whether two must be active even if the target is one: see watchdog.h.
  void WantLookout(bool wanted);
  // Those that are active for the sake of held workers.
  int spares() const { return std::max(std::min(active(), asked_for_.load()) - size(), 0); }

  // Parks the calling worker if it is surplus. Returns false if its thread is to exit.
  bool Rest(Worker& worker);

  // Each worker exits after the task that it is running. Join returns whether all did in time.
  void Stop();
  bool Join(SteadyTime deadline);

 private:
  struct Seat;

  int headcount() const { return active() + static_cast<int>(parked_.size()); }
  void ApplyTarget();
  bool HasAddressSpace() const;
  Seat* FindEmptySeat();
  int StartThread(Seat& seat);
  void Work(Seat& seat);
  static bool AwaitOrders(Seat& seat, std::unique_lock<std::mutex>& lock);

  Group& group_;
  const SchedulerOptions& options_;
  const size_t heap_reserve_bytes_;  // Of address space; 0 if that has no limit.
  std::atomic<int> size_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic<size_t> worker_count_{0};
  std::atomic<int> active_{0};
  std::atomic<int> asked_for_{0};
  std::atomic<int> target_{0};  // With the lookout.
  std::atomic<bool> stopping_{false};
  std::atomic<uint64_t> threads_started_{0};

  std::mutex mutex_;
  std::condition_variable thread_exited_;
  std::vector<std::unique_ptr<Seat>> seats_;  // One for each worker.
  std::vector<Seat*> parked_;                 // The warmest is last.
  bool wants_lookout_ = false;
  int wanted_ = 0;         // Active and parked.
  int threads_ = 0;        // With those that are on their way out.
  SteadyTime next_start_;  // After a failure, when to try again.
};

// While it lives, the calling thread is fit to run a group's fibers.
class WorkerThread {
 public:
  WorkerThread(const Group& group, const SchedulerOptions& options);
  ~WorkerThread();

 private:
  const SchedulerOptions& options_;
  const OverflowTrap trap_;
};

// The first thing that each of our threads does: it takes the first 15 bytes of `name` as its own,
// and keeps its stack on small pages. The stack must have the default size.
void SetUpThisThread(std::string name);

}  // namespace flare::internal
