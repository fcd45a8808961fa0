#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/sched/scheduler_options.h"

namespace flare::internal {

class Group;
class Worker;

// A group's threads. The monitor says how many should be active. Those beyond that park, outside
// the epoll set, and exit if they are not needed again soon. No thread is special: a spare worker
// is one more of the same, and any may be the one that goes. Thread-safe.
class Crew {
 public:
  Crew(Group& group, int size, int max_spares, const SchedulerOptions& options);
  ~Crew();

  // Every worker that has ever had a thread. They stay until the crew is destroyed.
  std::span<const std::unique_ptr<Worker>> workers() const {
    return {workers_.data(), worker_count_.load(std::memory_order_acquire)};
  }

  int size() const { return size_; }
  int max_size() const { return static_cast<int>(workers_.size()); }
  bool can_grow() const { return max_size() > size(); }
  int active() const { return active_.load(); }
  bool has_surplus() const { return active() > target_.load(std::memory_order_relaxed); }
  bool stopping() const { return stopping_.load(); }
  uint64_t threads_started() const { return threads_started_.load(std::memory_order_relaxed); }

  // Sets how many should be active, from size() to max_size(), and unparks or starts those that are
  // missing. Where a thread cannot be created, carries on with fewer.
  void Resize(int target);

  // Parks the calling worker if it is surplus. Returns false if its thread is to exit.
  bool Rest(Worker& worker);

  // Each worker exits when it next finds nothing to do. Join returns whether all did in time.
  void Stop();
  bool Join(SteadyTime deadline);

 private:
  struct Seat;

  Seat* FindEmptySeat();
  bool StartThread();
  void Work(Seat& seat);

  Group& group_;
  const SchedulerOptions& options_;
  const int size_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic<size_t> worker_count_{0};
  std::atomic<int> active_{0};
  std::atomic<int> target_{0};
  std::atomic<bool> stopping_{false};
  std::atomic<uint64_t> threads_started_{0};

  std::mutex mutex_;
  std::condition_variable thread_exited_;
  std::vector<std::unique_ptr<Seat>> seats_;  // One for each worker.
  std::vector<Seat*> parked_;                 // The warmest is last.
  int threads_ = 0;
  SteadyTime next_start_;  // After a failure, when to try again.
};

}  // namespace flare::internal
