// A signal from another thread would cut short a nanosleep or a poll, whatever SA_RESTART says.
// So a sleeping thread gets none: /proc says where it is, and a copy of its stack is good if its
// CPU clock stood still meanwhile. A computing thread gets a timer on its own CPU clock, which the
// kernel examines, and whose signal it delivers, on the thread's way back to user mode. No system
// call is under way then.
#include "flare/fiber/internal/diagnosis/stack_sample.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <mutex>
#include <thread>
#include <utility>

#include "flare/fiber/internal/monitor/kernel_thread.h"

namespace flare::internal {

#if defined(__x86_64__)
namespace {

// Frames beyond these are read later, and seldom change in between.
constexpr size_t kSampledBytes = size_t{32} * 1024;
constexpr std::chrono::microseconds kRetryPeriod{500};
constexpr int kSignal = SIGURG;  // Ignored by default, and debuggers pass it on in silence.

// Whoever clears `thread` owns `sample` until `done`.
struct {
  std::mutex one_at_a_time;
  std::atomic<pid_t> thread{0};
  std::atomic<bool> done{false};
  StackSample* sample = nullptr;
  size_t copied = 0;
} request;

void SampleSelf(int /*signal*/, siginfo_t* /*info*/, void* context) {
  pid_t self = gettid();
  if (!request.thread.compare_exchange_strong(self, 0)) return;
  const int saved_errno = errno;
  const greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  StackSample& sample = *request.sample;
  sample.pc = registers[REG_RIP];
  sample.sp = registers[REG_RSP];
  sample.frame_pointer = registers[REG_RBP];
  request.copied = CopyMemory(sample.sp, sample.bytes);
  errno = saved_errno;
  request.done = true;
}

// Older kernels fire CPU timers from the tick, which may come in the middle of a system call.
bool CpuTimersFireInUserMode() {
  utsname system{};
  uname(&system);
  char* rest = nullptr;
  const long major = strtol(system.release, &rest, 10);
  return std::pair(major, strtol(rest + 1, nullptr, 10)) >= std::pair(5L, 10L);
}

// Fails if the program has its own use for the signal.
bool ClaimSignal() {
  struct sigaction action {};
  sigaction(kSignal, nullptr, &action);
  if (action.sa_sigaction == SampleSelf) return true;
  if (action.sa_handler != SIG_DFL) return false;
  action.sa_sigaction = SampleSelf;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  return sigaction(kSignal, &action, nullptr) == 0;
}

// Has a thread sample itself once it has used any CPU time at all.
class Tripwire {
 public:
  explicit Tripwire(pid_t thread) {
    sample_.bytes.resize(kSampledBytes);
    request.sample = &sample_;
    request.done = false;
    request.thread = thread;
    if (!CpuTimersFireInUserMode() || !ClaimSignal()) return;
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = kSignal;
    event._sigev_un._tid = thread;
    created_ = timer_create(CpuClockOf(thread), &event, &timer_) == 0;
    const itimerspec at_once{.it_interval = {}, .it_value = {.tv_sec = 0, .tv_nsec = 1}};
    if (created_) timer_settime(timer_, 0, &at_once, nullptr);
  }

  ~Tripwire() {
    if (created_) timer_delete(timer_);
    if (request.thread.exchange(0) != 0) return;
    while (!request.done) std::this_thread::sleep_for(kRetryPeriod);
  }

  std::optional<StackSample> Take() {
    if (!request.done) return std::nullopt;
    sample_.bytes.resize(request.copied);
    return std::move(sample_);
  }

 private:
  StackSample sample_;
  timer_t timer_{};
  bool created_ = false;
};

std::optional<StackSample> SampleSleeper(pid_t thread) {
  const Duration cpu = CpuTimeOf(thread);
  const std::optional<KernelEntry> entry = KernelEntryOf(thread);
  if (!entry) return std::nullopt;
  StackSample sample;
  sample.pc = entry->pc - (entry->system_call ? 1 : 0);
  sample.sp = entry->sp;
  sample.asleep = true;
  sample.bytes.resize(kSampledBytes);
  sample.bytes.resize(CopyMemory(sample.sp, sample.bytes));
  if (CpuTimeOf(thread) != cpu) return std::nullopt;
  return sample;
}

}  // namespace

std::optional<StackSample> SampleThread(pid_t thread, SteadyTime deadline) {
  if (auto sample = SampleSleeper(thread)) return sample;
  std::unique_lock lock(request.one_at_a_time, std::defer_lock);
  std::optional<Tripwire> tripwire;
  while (ReadSteadyClock() < deadline) {
    if (!tripwire && lock.try_lock()) tripwire.emplace(thread);
    std::this_thread::sleep_for(kRetryPeriod);
    if (auto sample = tripwire ? tripwire->Take() : std::nullopt) return sample;
    if (auto sample = SampleSleeper(thread)) return sample;
  }
  return std::nullopt;
}

std::optional<StackSample> SamplePausedFiber(uintptr_t paused_frame, uintptr_t stack_top) {
  struct Link {
    uintptr_t frame_pointer;
    uintptr_t return_address;
  };
  const std::optional<Link> link = CopyObject<Link>(paused_frame);
  StackSample sample;
  sample.sp = paused_frame + sizeof(Link);
  if (!link || sample.sp > stack_top) return std::nullopt;
  sample.pc = link->return_address - 1;
  sample.frame_pointer = link->frame_pointer;
  sample.bytes.resize(std::min(stack_top - sample.sp, kSampledBytes));
  sample.bytes.resize(CopyMemory(sample.sp, sample.bytes));
  return sample;
}

#else

std::optional<StackSample> SampleThread(pid_t, SteadyTime) { return std::nullopt; }
std::optional<StackSample> SamplePausedFiber(uintptr_t, uintptr_t) { return std::nullopt; }

#endif

size_t CopyMemory(uintptr_t address, std::span<std::byte> to) {
  const iovec local{to.data(), to.size()};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it.
  const iovec remote{reinterpret_cast<void*>(address), to.size()};
  const long copied = syscall(SYS_process_vm_readv, getpid(), &local, 1UL, &remote, 1UL, 0UL);
  return copied < 0 ? 0 : copied;
}

std::optional<uintptr_t> MemorySnapshot::Word(uintptr_t address) {
  const size_t offset = address % kPageBytes;
  const auto [entry, added] = pages_.try_emplace(address - offset);
  std::vector<std::byte>& page = entry->second;
  uintptr_t word = 0;
  if (added) {
    page.resize(kPageBytes + sizeof word);  // For a word that straddles two pages.
    page.resize(CopyMemory(entry->first, page));
  }
  if (offset + sizeof word > page.size()) return std::nullopt;
  std::memcpy(&word, page.data() + offset, sizeof word);
  return word;
}

}  // namespace flare::internal
