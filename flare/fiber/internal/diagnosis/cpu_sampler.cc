#include "flare/fiber/internal/diagnosis/cpu_sampler.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "flare/base/internal/backoff.h"
#include "flare/fiber/internal/monitor/kernel_thread.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

constexpr int kSignal = SIGURG;  // Ignored by default, and debuggers pass it on in silence.

// Enough for two profiles, a stall report, and a few who look at the fibers.
std::array<std::atomic<CpuSampler*>, 8> samplers;
std::atomic<int> handlers_under_way{0};

// Older kernels fire CPU timers from the tick, which may come in the middle of a system call.
bool CpuTimersFireInUserMode() {
  utsname system{};
  uname(&system);
  char* rest = nullptr;
  const long major = strtol(system.release, &rest, 10);
  return std::pair(major, strtol(rest + 1, nullptr, 10)) >= std::pair(5L, 10L);
}

// Fails if the program has its own use for the signal.
bool ClaimSignal(void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action {};
  sigaction(kSignal, nullptr, &action);
  if (action.sa_sigaction == handler) return true;
  if (action.sa_handler != SIG_DFL) return false;
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigfillset(&action.sa_mask);  // Another handler might not return, and leave this one counted.
  return sigaction(kSignal, &action, nullptr) == 0;
}

timespec ToTimespec(Duration time) {
  return {.tv_sec = time / std::chrono::seconds(1),
          .tv_nsec = (time % std::chrono::seconds(1)).count()};
}

// It first fires at random within the period, so a thread that uses less still gets its share.
std::optional<timer_t> StartCpuTimer(pid_t thread, Duration period, CpuSampler* sampler) {
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kSignal;
  event.sigev_value.sival_ptr = sampler;
  event._sigev_un._tid = thread;
  timer_t timer{};
  if (timer_create(CpuClockOf(thread), &event, &timer) != 0) return std::nullopt;
  const Duration first(1 + RandomBits() % period.count());
  const itimerspec times{.it_interval = ToTimespec(period), .it_value = ToTimespec(first)};
  timer_settime(timer, 0, &times, nullptr);
  return timer;
}

}  // namespace

struct CpuSampler::Slot {
  enum class State { kFree, kFilling, kFull };

  std::atomic<State> state{State::kFree};
  pid_t thread = 0;
  char thread_name[16] = {};
  const TaskProfile* owner = nullptr;
  int periods = 0;
  StackSample stack;  // But for its bytes.
  size_t copied = 0;
  const std::unique_ptr<std::byte[]> bytes =
      std::make_unique_for_overwrite<std::byte[]>(StackSample::kMaxBytes);
};

CpuSampler::CpuSampler(Duration period, size_t capacity)
    : period_(period), slots_(capacity), status_(Register()) {}

Status CpuSampler::Register() {
  if (!kCanReadStacks) return Status(ENOTSUP, "stacks are read on x86-64 only");
  if (!CpuTimersFireInUserMode()) {
    return Status(ENOTSUP, "before Linux 5.10, sampling would interrupt handlers' system calls");
  }
  if (!ClaimSignal(OnSignal)) {
    return Status(ENOTSUP, "sampling needs SIGURG, which the program handles or ignores");
  }
  for (std::atomic<CpuSampler*>& place : samplers) {
    if (CpuSampler* none = nullptr; place.compare_exchange_strong(none, this)) return {};
  }
  return Status(EBUSY, "too many are sampling stacks at once");
}

CpuSampler::~CpuSampler() {
  Watch({});
  for (std::atomic<CpuSampler*>& place : samplers) {
    if (place == this) place = nullptr;
  }
  while (AnyUnderWay()) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

bool CpuSampler::AnyUnderWay() { return handlers_under_way != 0; }

void CpuSampler::Watch(const std::vector<pid_t>& threads) {
  if (!status_.ok()) return;
  const std::set<pid_t> wanted(threads.begin(), threads.end());
  std::erase_if(timers_, [&](const auto& entry) {
    if (wanted.contains(entry.first)) return false;
    timer_delete(entry.second);
    return true;
  });
  for (const pid_t thread : wanted) {
    if (timers_.contains(thread)) continue;
    if (const auto timer = StartCpuTimer(thread, period_, this)) timers_.emplace(thread, *timer);
  }
}

void CpuSampler::OnSignal(int /*signal*/, siginfo_t* info, void* context) {
  if (info->si_code != SI_TIMER || !info->si_value.sival_ptr) return;
  const int saved_errno = errno;
  auto* sampler = static_cast<CpuSampler*>(info->si_value.sival_ptr);
  ++handlers_under_way;
  if (std::find(samplers.begin(), samplers.end(), sampler) != samplers.end()) {
    sampler->SampleSelf(1 + info->si_overrun, context);
  }
  --handlers_under_way;
  errno = saved_errno;
}

void CpuSampler::SampleSelf(int periods, [[maybe_unused]] const void* context) {
  for (Slot& slot : slots_) {
    auto free = Slot::State::kFree;
    if (!slot.state.compare_exchange_strong(free, Slot::State::kFilling)) continue;
#if defined(__x86_64__)
    const greg_t* registers = static_cast<const ucontext_t*>(context)->uc_mcontext.gregs;
    slot.stack.pc = registers[REG_RIP];
    slot.stack.sp = registers[REG_RSP];
    slot.stack.frame_pointer = registers[REG_RBP];
#endif
    slot.copied = CopyMemory(slot.stack.sp, {slot.bytes.get(), StackSample::kMaxBytes});
    slot.periods = periods;
    slot.thread = gettid();
    syscall(SYS_prctl, PR_GET_NAME, slot.thread_name);
    const Worker* worker = Worker::Interrupted();
    slot.owner = worker && worker->stint() ? worker->owner() : nullptr;
    slot.state = Slot::State::kFull;
    return;
  }
}

std::vector<CpuSample> CpuSampler::Take() {
  std::vector<CpuSample> samples;
  for (Slot& slot : slots_) {
    if (slot.state != Slot::State::kFull) continue;
    samples.push_back(
        {slot.thread, slot.thread_name, slot.owner, slot.periods * period_, slot.stack});
    samples.back().stack.bytes.assign(slot.bytes.get(), slot.bytes.get() + slot.copied);
    slot.state = Slot::State::kFree;
  }
  return samples;
}

}  // namespace flare::internal
