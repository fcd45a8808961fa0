#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string_view>

#include "flare/base/chrono.h"

namespace flare::internal {

// What the scheduler has learnt about one kind of work: a method, or one type of callable. A
// profile is never destroyed, so make it a static or get it from Named.
class TaskProfile {
 public:
  // `name` appears in logs, and must outlive the profile.
  explicit constexpr TaskProfile(const char* name = "fiber") : name_(name) {}

  // The process's one profile of that name.
  static TaskProfile* Named(std::string_view name);

  const char* name() const { return name_; }

  // Whether this work has proved that it gives its thread back within microseconds.
  bool fast() const { return score_.load(std::memory_order_relaxed) < kSlowScore; }

  // Notes for how long one run held its thread. Writes nothing while the verdict is steady, so all
  // groups can share a profile. A lost update only delays the verdict.
  void Record(Duration held) {
    const int score = score_.load(std::memory_order_relaxed);
    int next = held > kFastRun ? score + kPenalty : score - 1;
    next = next < 0 ? 0 : next > kMaxScore ? kMaxScore : next;
    if (next != score) score_.store(next, std::memory_order_relaxed);
  }

 private:
  // Waking another thread takes about this long, so there is no point in passing a shorter run.
  static constexpr std::chrono::microseconds kFastRun{25};
  // Work turns slow on two long runs in a row, or when over one run in nine is long.
  static constexpr int kPenalty = 8;
  static constexpr int kSlowScore = 16;
  static constexpr int kMaxScore = 32;

  const char* name_;
  std::atomic<int> score_{kSlowScore};
};

// Anything that waits in a run queue: a call, a fiber that can go on, a socket that is ready,
// output to flush. A task is in at most one queue at a time, and the queue does not own it.
class Task {
 public:
  enum class Kind : uint8_t {
    kInline,  // Framework code that runs on the worker's own stack, briefly, and never waits.
    kStart,   // Runs on a fiber of its own, whose stack it gets only when its turn has come.
    kResume,  // A suspended fiber.
  };

  // May delete the task. The scheduler does not touch it afterwards.
  virtual void Run() = 0;

  // Whether a task that has yet to start is no longer wanted. Asked when its turn has come, and now
  // and then, on any thread, while it is kept back. Once true, it stays so, and GiveUp must
  // succeed.
  virtual bool Expired(SteadyTime /*now*/) { return false; }

  // Called on a worker's own stack in place of Run, when the task has expired or no stack or thread
  // can be had. Returns true if it has disposed of the task, and false to have it tried again.
  virtual bool GiveUp() { return false; }

  Kind kind() const { return kind_; }
  TaskProfile* profile() const { return profile_; }
  bool fast() const { return !profile_ || profile_->fast(); }

  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

 protected:
  Task() = default;
  explicit Task(TaskProfile* profile, Kind kind = Kind::kStart) : profile_(profile), kind_(kind) {}
  ~Task() = default;

  void set_profile(TaskProfile* profile) { profile_ = profile; }

 private:
  friend class TaskQueue;

  Task* next_ = nullptr;
  SteadyTime queued_at_;
  TaskProfile* profile_ = nullptr;
  Kind kind_ = Kind::kInline;
};

}  // namespace flare::internal
