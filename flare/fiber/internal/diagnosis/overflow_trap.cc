#include "flare/fiber/internal/diagnosis/overflow_trap.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <csignal>
#include <cstdint>

#include "flare/fiber/internal/context/fiber_state.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

// Room for a crash handler that prints a stack trace. Untouched, it takes no memory.
constexpr size_t kSignalStackBytes = size_t{128} * 1024;
// Code touches the stack at most this far below the stack pointer: the red zone, and probes.
constexpr uintptr_t kReachBytes = 8192;
// One frame that is larger still than the gap can step over it.
constexpr uintptr_t kMaxOverrunBytes = uintptr_t{64} << 20;

struct sigaction previous;

bool IsOverflow(const Stack& stack, uintptr_t fault, [[maybe_unused]] const ucontext_t& context) {
#if defined(__x86_64__)
  const uintptr_t sp = context.uc_mcontext.gregs[REG_RSP];
#elif defined(__aarch64__)
  const uintptr_t sp = context.uc_mcontext.sp;
#else
  const auto sp = reinterpret_cast<uintptr_t>(stack.bottom);
#endif
  const auto bottom = reinterpret_cast<uintptr_t>(stack.bottom);
  return fault < bottom && bottom - fault <= kMaxOverrunBytes && fault + kReachBytes >= sp;
}

void PassOn(int signal, siginfo_t* info, void* context) {
  const bool sent = info->si_code <= 0;  // By kill or raise. A real fault repeats itself.
  if (previous.sa_handler == SIG_IGN && sent) return;
  const bool handled = previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN;
  if (!handled || (previous.sa_flags & SA_RESETHAND)) std::signal(signal, SIG_DFL);
  if (!handled) {
    if (sent) raise(signal);
  } else if (previous.sa_flags & SA_SIGINFO) {
    previous.sa_sigaction(signal, info, context);
  } else {
    previous.sa_handler(signal);
  }
}

void OnFault(int signal, siginfo_t* info, void* context) {
  const Worker* worker = Worker::Interrupted();
  const FiberState* fiber = worker && info->si_code > 0 ? worker->fiber() : nullptr;
  if (fiber && IsOverflow(fiber->stack(), reinterpret_cast<uintptr_t>(info->si_addr),
                          *static_cast<ucontext_t*>(context))) {
    DieOfStackOverflow(fiber->profile()->name(), fiber->stack());
  }
  PassOn(signal, info, context);
}

bool InstallHandler() {
  sigaction(SIGSEGV, nullptr, &previous);
  struct sigaction action = previous;  // Its mask suits the handler that we may call.
  action.sa_sigaction = OnFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | (previous.sa_flags & (SA_NODEFER | SA_RESTART));
  return sigaction(SIGSEGV, &action, nullptr) == 0;
}

}  // namespace

OverflowTrap::OverflowTrap() {
  [[maybe_unused]] static const bool installed = InstallHandler();
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) != 0 || !(stack.ss_flags & SS_DISABLE)) return;
  // Not from the heap: a worker must not allocate before it is bound to its node.
  void* const mapping = mmap(nullptr, kSignalStackBytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) return;
  signal_stack_ = mapping;
  stack = {.ss_sp = signal_stack_, .ss_flags = 0, .ss_size = kSignalStackBytes};
  sigaltstack(&stack, nullptr);
}

OverflowTrap::~OverflowTrap() {
  if (!signal_stack_) return;
  const stack_t none{.ss_sp = nullptr, .ss_flags = SS_DISABLE, .ss_size = 0};
  sigaltstack(&none, nullptr);
  munmap(signal_stack_, kSignalStackBytes);
}

}  // namespace flare::internal
