// A signal from another thread would cut short a nanosleep or a poll, whatever SA_RESTART says.
// So a sleeping thread gets none: /proc says where it is, and a copy of its stack is good if its
// CPU clock stood still meanwhile. A computing thread is left to a CpuSampler.
#include "flare/fiber/internal/diagnosis/stack_sample.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "flare/fiber/internal/context/stack_directory.h"
#include "flare/fiber/internal/diagnosis/cpu_sampler.h"
#include "flare/fiber/internal/monitor/kernel_thread.h"

namespace flare::internal {
namespace {

constexpr std::chrono::microseconds kRetryPeriod{500};

std::optional<StackSample> SamplePausedFrame(uintptr_t paused_frame, uintptr_t stack_top) {
  struct Link {
    uintptr_t frame_pointer;
    uintptr_t return_address;
  };
  const std::optional<Link> link = CopyObject<Link>(paused_frame);
  StackSample sample;
  sample.sp = paused_frame + sizeof(Link);
  if (!kCanReadStacks || !link || sample.sp > stack_top) return std::nullopt;
  sample.pc = link->return_address - 1;
  sample.frame_pointer = link->frame_pointer;
  sample.bytes.resize(std::min(stack_top - sample.sp, StackSample::kMaxBytes));
  sample.bytes.resize(CopyMemory(sample.sp, sample.bytes));
  return sample;
}

}  // namespace

std::optional<StackSample> SampleSleeper(pid_t thread) {
  const Duration cpu = CpuTimeOf(thread);
  const std::optional<KernelEntry> entry = KernelEntryOf(thread);
  if (!kCanReadStacks || !entry) return std::nullopt;
  StackSample sample;
  sample.pc = entry->pc - (entry->system_call ? 1 : 0);
  sample.sp = entry->sp;
  sample.asleep = true;
  sample.in_system_call = entry->system_call;
  sample.bytes.resize(StackSample::kMaxBytes);
  sample.bytes.resize(CopyMemory(sample.sp, sample.bytes));
  if (CpuTimeOf(thread) != cpu) return std::nullopt;
  return sample;
}

std::optional<StackSample> SampleThread(pid_t thread, SteadyTime deadline) {
  if (!kCanReadStacks) return std::nullopt;
  if (auto sample = SampleSleeper(thread)) return sample;
  CpuSampler sampler(kRetryPeriod, /*capacity=*/1);
  sampler.Watch({thread});
  while (ReadSteadyClock() < deadline) {
    std::this_thread::sleep_for(kRetryPeriod);
    // The signal itself may put the thread to sleep: in a page fault as it is delivered, or in the
    // handler. A handler that has ended since then has left a sample, which is preferred.
    std::optional<StackSample> sleeper = SampleSleeper(thread);
    const bool sleeps_by_itself = sleeper && sleeper->in_system_call && !CpuSampler::AnyUnderWay();
    for (CpuSample& sample : sampler.Take()) {
      if (sample.thread == thread) return std::move(sample.stack);
    }
    if (sleeps_by_itself) return sleeper;
  }
  return std::nullopt;
}

std::optional<SuspendedFiber> SampleSuspendedFiber(uintptr_t label) {
  const auto before = CopyObject<StackLabel>(label);
  if (!before || !before->name || !before->paused_frame) return std::nullopt;
  auto stack = SamplePausedFrame(reinterpret_cast<uintptr_t>(before->paused_frame), label);
  // If the stack has been unmapped, other memory may be there, whose pointers lead anywhere.
  if (StackListing::LabelOfStackAt(label) != label) return std::nullopt;
  const auto after = CopyObject<StackLabel>(label);
  if (!after || after->name != before->name || after->owner != before->owner) return std::nullopt;
  if (after->paused_frame != before->paused_frame) stack.reset();
  return SuspendedFiber{before->name, before->owner, std::move(stack)};
}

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
