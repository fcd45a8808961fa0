#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>

#include "flare/base/chrono.h"
#include "flare/base/internal/prefetch.h"
#include "flare/fiber/internal/context/stack.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/task.h"

namespace flare::internal {

class FiberPool;
class RovingGuard;

// The C++ runtime's per-thread exception state, laid out as the Itanium ABI says.
struct ExceptionState {
  static ExceptionState* OfThisThread();

  void* caught = nullptr;
  unsigned int uncaught = 0;
};

// A stack, and the registers that were saved on it. It lives at the top of that stack, and runs
// one task after another. While suspended it is itself the task that resumes it.
class FiberState final : public Task {
 public:
  // What a fiber asks its worker to do once its stack is quiet. Only this may make the fiber
  // visible to others: any earlier, and two threads could run on one stack.
  struct Handoff {
    void (*function)(FiberState* fiber, void* argument);
    void* argument;
  };

  static FiberState* Create(Stack stack, FiberPool* pool);
  // Returns the stack, which no longer holds anything.
  Stack Destroy();

  // Gives an idle fiber its next task.
  void Assign(Task* task) {
    task_ = task;
    context_ = {};
    StandFor(*task);
  }

  // Before it is resumed. Among many that wait, its frames have left the cache, and each return
  // would find the next one missing.
  void PrefetchFrames() const {
    constexpr size_t kMaxBytes = 1536;
    const size_t bytes = reinterpret_cast<const char*>(this) - static_cast<char*>(registers_);
    Prefetch(registers_, std::min(bytes, kMaxBytes));
    if (context_.call) Prefetch(task_, kCallBytes);
  }

  // After Enter (fiber_switch.h), with how long that took. Trims the stack if the task is done, and
  // has left it deep.
  void NoteRun(Duration held) {
    if (held > kLongRun || long_runs_ != Duration::zero()) [[unlikely]]
      ConsiderTrimming(held);
  }

  // On the fiber: returns to its worker. It may come back on another thread, with its errno.
  void Suspend(Handoff handoff);

  FiberContext* context() { return &context_; }
  const Stack& stack() const { return stack_; }
  FiberPool* pool() const { return pool_; }
  // Where it last ran.
  Group& group() const { return *group_; }

 private:
  friend struct FiberEntry;
  friend Handoff Enter(FiberState& fiber, Group* group, ExceptionState* thread_exceptions);

  // A stack grows by a page fault at a time, so a shorter run cannot have added much to it.
  static constexpr std::chrono::microseconds kLongRun{100};

  FiberState(Stack stack, FiberPool* pool);
  ~FiberState();

  // The fiber's only frame: runs each task that it is assigned.
  [[noreturn]] void Run() override;
  void Leave(Handoff handoff);
  void Arrive(void* worker_registers);
  void TellPlaceIfAsked();
  void ConsiderTrimming(Duration held);

  void* registers_;                   // Valid while the fiber is not running.
  void* worker_registers_ = nullptr;  // Valid while it is.
  Task* task_ = nullptr;              // Null while idle. The task may have deleted itself.
  Handoff handoff_{};
  Group* group_ = nullptr;
  FiberContext context_;
  ExceptionState exceptions_;
  Duration long_runs_{};                      // Of this task, together.
  const std::unique_ptr<RovingGuard> guard_;  // Null if the stack has its own.
  const Stack stack_;
  FiberPool* const pool_;

  // What the sanitizers need to follow a switch.
  struct {
    void* fiber = nullptr;
    void* worker = nullptr;
    const void* worker_stack = nullptr;
    size_t worker_stack_size = 0;
  } sanitizer_;
};

// Reports that a fiber has overrun `stack`, and aborts. Safe in a signal handler.
[[noreturn]] void DieOfStackOverflow(const char* fiber_name, const Stack& stack);

}  // namespace flare::internal
