#include "flare/fiber/internal/context/fiber_state.h"

#include <cxxabi.h>
#include <fmt/format.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <boost/context/detail/fcontext.hpp>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>

#include "flare/base/internal/forked.h"
#include "flare/base/internal/sanitizers.h"
#include "flare/fiber/internal/context/roving_guard.h"
#include "flare/fiber/internal/context/stack_directory.h"

#if FLARE_INTERNAL_ASAN
#include <sanitizer/asan_interface.h>
#endif
#if FLARE_INTERNAL_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace flare::internal {

namespace fcontext = boost::context::detail;

namespace {

// Hashes the innermost return addresses on this stack, up to `outer_frame`. The top bit is set, so
// the result is none of the other values that a place can have.
uintptr_t HashOfCallers(const void* outer_frame) {
  struct Walk {
    uintptr_t end;
    uintptr_t hash = 0;
    int frames_left = 128;
  } walk{reinterpret_cast<uintptr_t>(outer_frame)};
  const auto visit = [](_Unwind_Context* frame, void* data) {
    Walk& walk = *static_cast<Walk*>(data);
    walk.hash = (walk.hash ^ _Unwind_GetIP(frame)) * 0x9e3779b97f4a7c15;
    const bool more = --walk.frames_left > 0 && _Unwind_GetCFA(frame) <= walk.end;
    return more ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(visit, &walk);
  return walk.hash | ~(UINTPTR_MAX >> 1);
}

}  // namespace

struct FiberEntry {
  static void Main(fcontext::transfer_t from) noexcept {
    auto* fiber = static_cast<FiberState*>(from.data);
    fiber->Arrive(from.fctx);
    fiber->Run();
  }
};

ExceptionState* ExceptionState::OfThisThread() {
  return reinterpret_cast<ExceptionState*>(abi::__cxa_get_globals());
}

FiberState* FiberState::Create(Stack stack, FiberPool* pool) {
  constexpr size_t kRoom = (sizeof(FiberState) + sizeof(StackLabel) + 63) / 64 * 64;
  return new (stack.top() - kRoom) FiberState(stack, pool);
}

FiberState::FiberState(Stack stack, FiberPool* pool)
    : Task(nullptr, Kind::kResume),
      registers_(fcontext::make_fcontext(this, reinterpret_cast<char*>(this) - stack.bottom,
                                         FiberEntry::Main)),
      guard_(stack.guarded ? nullptr : std::make_unique<RovingGuard>(stack)),
      stack_(stack),
      pool_(pool) {
#if FLARE_INTERNAL_TSAN
  sanitizer_.fiber = __tsan_create_fiber(0);
#endif
}

FiberState::~FiberState() = default;

Stack FiberState::Destroy() {
  const Stack stack = stack_;
#if FLARE_INTERNAL_TSAN
  __tsan_destroy_fiber(sanitizer_.fiber);
#endif
#if FLARE_INTERNAL_ASAN
  // Only frames that have not returned are poisoned, and the shadow of the rest takes no memory.
  __asan_unpoison_memory_region(registers_, stack.top() - static_cast<char*>(registers_));
#endif
  this->~FiberState();
  return stack;
}

void FiberState::ConsiderTrimming(Duration held) {
  constexpr std::chrono::milliseconds kWorthAsking{1};  // A system call is lost in so long a run.
  if (held > kLongRun) long_runs_ += held;
  if (task_) return;
  const bool may_ask = std::exchange(long_runs_, {}) > kWorthAsking;
  if (stack_.LooksDeep() || (may_ask && stack_.IsDeep())) stack_.Trim();
}

void FiberState::Suspend(Handoff handoff) {
  Advance();
  const int error = errno;
  Leave(handoff);
  if (has_place()) [[unlikely]]
    TellPlaceIfAsked();
  errno = error;
}

// Inlined, as each frame that is open at a switch costs a mispredicted return.
[[gnu::always_inline]] inline void FiberState::Leave(Handoff handoff) {
  handoff_ = handoff;
  StackLabel& label = *StackLabel::Below(stack_.top());
  label.paused_frame = __builtin_frame_address(0);
  void* const worker_registers = worker_registers_;
#if FLARE_INTERNAL_ASAN
  __sanitizer_start_switch_fiber(&sanitizer_.fiber, sanitizer_.worker_stack,
                                 sanitizer_.worker_stack_size);
#endif
#if FLARE_INTERNAL_TSAN
  __tsan_switch_to_fiber(sanitizer_.worker, 0);
#endif
  Arrive(fcontext::jump_fcontext(worker_registers, nullptr).fctx);
  label.paused_frame = nullptr;
}

// The fiber does this itself because unwinding may wait for a lock, which the monitor must not.
[[gnu::cold, gnu::noinline]] void FiberState::TellPlaceIfAsked() {
  if (asked_for_place()) {
    set_place(HashOfCallers(StackLabel::Below(stack_.top())->outer_frame));
    Leave({[](FiberState* fiber, void*) { Post(fiber); }, nullptr});
  }
  set_place(kUnknownPlace);
}

void FiberState::Arrive(void* worker_registers) {
#if FLARE_INTERNAL_ASAN
  __sanitizer_finish_switch_fiber(sanitizer_.fiber, &sanitizer_.worker_stack,
                                  &sanitizer_.worker_stack_size);
#endif
  worker_registers_ = worker_registers;
}

void FiberState::Run() {
  StackLabel& label = *StackLabel::Below(stack_.top());
  label.outer_frame = __builtin_frame_address(0);
  while (true) {
    label.owner = owner();
    label.name = profile()->name();
    task_->Run();
    if (InForkedChild()) _exit(0);  // The worker's other tasks are the parent's.
    while (context_.locals) context_.locals->Release();
    task_ = nullptr;
    label.name = nullptr;
    Leave({});
  }
}

void DieOfStackOverflow(const char* fiber_name, const Stack& stack) {
  char line[512];
  const auto end = fmt::format_to_n(line, sizeof line,
                                    "flare: stack overflow in {}: it needs more than its {} KiB. "
                                    "Raise --flare_fiber_stack_size, or keep less on the stack.\n",
                                    fiber_name, stack.size / 1024);
  [[maybe_unused]] const ssize_t ignored =
      write(STDERR_FILENO, line, std::min(end.size, sizeof line));
  abort();
}

}  // namespace flare::internal
