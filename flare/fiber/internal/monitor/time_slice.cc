#include "flare/fiber/internal/monitor/time_slice.h"

#include <linux/sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace flare::internal {
namespace {

// The kernel's sched_attr. Its header for that clashes with the C library's.
struct Attributes {
  uint32_t size;
  uint32_t policy;
  uint64_t flags;
  int32_t nice;
  uint32_t priority;
  uint64_t runtime_ns;
  uint64_t deadline_ns;
  uint64_t period_ns;
};

constexpr uint64_t kShortestSliceNs = 100'000;  // The least that the kernel allows.

void SetTimeSlice(pid_t thread, uint64_t ns) {
  Attributes attributes{};
  if (syscall(SYS_sched_getattr, thread, &attributes, sizeof attributes, 0) != 0) return;
  // Older kernels report no slice. And with the flag, children would lose a negative nice value.
  if (attributes.policy != SCHED_NORMAL || attributes.runtime_ns == 0 || attributes.nice < 0)
    return;
  attributes.flags |= SCHED_FLAG_RESET_ON_FORK;
  attributes.runtime_ns = ns;
  syscall(SYS_sched_setattr, thread, &attributes, 0);
}

}  // namespace

void ShortenTimeSlices(pid_t thread) { SetTimeSlice(thread, kShortestSliceNs); }

void RestoreTimeSlices(pid_t thread) { SetTimeSlice(thread, 0); }

}  // namespace flare::internal
