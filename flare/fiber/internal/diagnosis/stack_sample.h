// Copies of stacks that belong to others, taken without disturbing their owners.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "flare/base/chrono.h"

namespace flare::internal {

class TaskProfile;

#if defined(__x86_64__)
inline constexpr bool kCanReadStacks = true;
#else
inline constexpr bool kCanReadStacks = false;
#endif

// Has the kernel copy this process's memory, so any address will do, and others may be writing
// there. Returns how many bytes came before the first that cannot be read. Safe in a signal
// handler.
size_t CopyMemory(uintptr_t address, std::span<std::byte> to);

template <class T>
std::optional<T> CopyObject(uintptr_t address) {
  T object;
  if (CopyMemory(address, std::as_writable_bytes(std::span(&object, 1))) != sizeof object) {
    return std::nullopt;
  }
  return object;
}

// The process's memory, each page as it was when first read through this object.
class MemorySnapshot {
 public:
  // Empty if nothing is mapped there.
  std::optional<uintptr_t> Word(uintptr_t address);
  size_t size_bytes() const { return pages_.size() * kPageBytes; }

 private:
  static constexpr size_t kPageBytes = 4096;  // Divides every real page size.

  std::unordered_map<uintptr_t, std::vector<std::byte>> pages_;
};

struct StackSample {
  // Frames beyond these are read later, and seldom change in between.
  static constexpr size_t kMaxBytes = size_t{32} * 1024;

  uintptr_t pc = 0;  // Within the instruction that it was at.
  uintptr_t sp = 0;
  std::optional<uintptr_t> frame_pointer;
  std::vector<std::byte> bytes;  // From `sp` up: the innermost frames, if not all.
  bool asleep = false;           // In the kernel: in a system call, or else in a page fault.
  bool in_system_call = false;
};

// Where a thread of this process is. No system call of its fails or is cut short. Blocks the
// caller: for a thread that computes, until the kernel's next tick. Empty if there was no good
// moment before `deadline`, or the system does not allow it.
std::optional<StackSample> SampleThread(pid_t thread, SteadyTime deadline);

// The same, at once, but only if it sleeps in the kernel.
std::optional<StackSample> SampleSleeper(pid_t thread);

struct SuspendedFiber {
  const char* name;
  const TaskProfile* owner;
  std::optional<StackSample> stack;  // Empty if it went on meanwhile.
};

// `label` is one of StackListing::AllLabels. Empty unless a fiber is suspended on that stack. The
// fiber is not held up: if it goes on and comes back to the same frame while its stack is copied,
// the sample is of no use, but does no harm.
std::optional<SuspendedFiber> SampleSuspendedFiber(uintptr_t label);

}  // namespace flare::internal
