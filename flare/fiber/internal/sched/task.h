#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "flare/base/chrono.h"

namespace flare::internal {

// What the scheduler has learnt about one kind of work: a method, or one type of callable. A
// profile is never destroyed, so make it a static or get it from Named.
class TaskProfile {
 public:
  // `name` appears in logs, and must outlive the profile.
  explicit constexpr TaskProfile(const char* name = "fiber") : name_(name) {}

  // The process's one profile of that name and kind.
  static TaskProfile* Named(std::string_view name, bool essential = false);

  const char* name() const { return name_; }

  // Whether it is the framework's own work, which goes on even when handlers hold every thread.
  bool essential() const { return essential_.load(std::memory_order_relaxed); }
  void MakeEssential() { essential_.store(true, std::memory_order_relaxed); }

  // A small number that no other profile has; 0 until AssignNumber, which returns it.
  uint32_t number() const { return number_.load(std::memory_order_relaxed); }
  uint32_t AssignNumber();

  // Whether this work has proved, in that group, that it gives its thread back within microseconds.
  bool fast(size_t group) const {
    return scores_[group % kScores].value.load(std::memory_order_relaxed) < kSlowScore;
  }

  // Notes for how long one run held its thread. Writes nothing while the verdict is steady. A lost
  // update only delays the verdict.
  void Record(size_t group, Duration held) {
    std::atomic<int>& value = scores_[group % kScores].value;
    const int score = value.load(std::memory_order_relaxed);
    int next = held > kFastRun ? score + kPenalty : score - 1;
    next = next < 0 ? 0 : next > kMaxScore ? kMaxScore : next;
    if (next != score) value.store(next, std::memory_order_relaxed);
  }

 private:
  // Waking another thread takes about this long, so there is no point in passing a shorter run.
  static constexpr std::chrono::microseconds kFastRun{25};
  // Work turns slow on two long runs in a row, or when over one run in nine is long.
  static constexpr int kPenalty = 8;
  static constexpr int kSlowScore = 16;
  static constexpr int kMaxScore = 32;

  // Each preemption moves a score nine times, so groups keep theirs on separate cache lines.
  static constexpr size_t kScores = 16;
  struct alignas(64) Score {
    std::atomic<int> value{kSlowScore};
  };

  const char* name_;
  std::atomic<uint32_t> number_{0};
  std::atomic<bool> essential_{false};
  Score scores_[kScores];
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

  static constexpr size_t kCallBytes = 448;  // About the size of the commonest task.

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
  // What the thread that it holds is charged to: its own profile, or that of the handler from which
  // it descends. Null for an inline task.
  TaskProfile* owner() const { return owner_; }
  // How far on its call is: the waits that lie behind it, and the starts of fibers or timers.
  uint32_t step() const { return step_; }
  SteadyTime queued_at() const { return queued_at_; }

  // Identifies the code that it will run next: the type of its callable, or the calls that led to
  // its wait. A fiber works that out only when asked, and has kUnknownPlace until then.
  static constexpr uintptr_t kUnknownPlace = 0;
  uintptr_t place() const {
    return kind_ == Kind::kResume ? place_ : reinterpret_cast<uintptr_t>(profile_);
  }
  // When the fiber is next resumed, it only works out its place, and posts itself again.
  void AskForPlace() { place_ = kAskedForPlace; }

  // The start of the last drain in which it is a leader. See lane_account.h.
  SteadyTime leads_in_drain() const { return leads_in_drain_; }
  void LeadInDrain(SteadyTime time) { leads_in_drain_ = time; }

  // For a fiber: see lock_claim.h.
  bool claims_lock() const { return lock_claims_ > 0; }
  void AddLockClaim() { ++lock_claims_; }
  // Returns whether that was its last, and it was resumed with one.
  bool DropLockClaim() {
    lock_claims_ -= claims_lock();  // Some code unlocks what another fiber has locked.
    return !claims_lock() && std::exchange(waited_with_claim_, false);
  }
  // Before a wait that brings its call no further.
  void StepBack() { --step_; }

  bool essential() const { return !owner_ || owner_->essential(); }
  // Whether it passes a backlog of slow tasks.
  bool fast(size_t group) const {
    return !profile_ || profile_->fast(group) || owner_->essential();
  }

  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

 protected:
  Task() = default;
  explicit Task(TaskProfile* profile, Kind kind = Kind::kStart)
      : profile_(profile), owner_(profile), kind_(kind) {}
  ~Task() = default;

  void set_profile(TaskProfile* profile) { profile_ = owner_ = profile; }
  void DescendFrom(const Task& parent) {
    owner_ = parent.owner_;
    step_ = parent.step_ + 1;
  }
  // For the fiber that runs `task`.
  void StandFor(const Task& task) {
    profile_ = task.profile_;
    owner_ = task.owner_;
    step_ = task.step_;
    leads_in_drain_ = {};
    lock_claims_ = 0;
    waited_with_claim_ = false;
  }
  void Advance() {
    ++step_;
    waited_with_claim_ = claims_lock();
  }
  bool has_place() const { return place_ != kUnknownPlace; }  // Or is asked for it.
  bool asked_for_place() const { return place_ == kAskedForPlace; }
  void set_place(uintptr_t place) { place_ = place; }

 private:
  friend class TaskList;

  static constexpr uintptr_t kAskedForPlace = 1;

  Task* next_ = nullptr;
  SteadyTime queued_at_;
  SteadyTime leads_in_drain_;
  uintptr_t place_ = kUnknownPlace;
  TaskProfile* profile_ = nullptr;
  TaskProfile* owner_ = nullptr;
  uint32_t step_ = 0;
  uint16_t lock_claims_ = 0;
  bool waited_with_claim_ = false;
  Kind kind_ = Kind::kInline;
};

}  // namespace flare::internal
