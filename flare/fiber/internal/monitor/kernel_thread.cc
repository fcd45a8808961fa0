#include "flare/fiber/internal/monitor/kernel_thread.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <string_view>

#include "flare/base/internal/unique_fd.h"

namespace flare::internal {
namespace {

// The start of one of a thread's files in /proc; empty if it cannot be read.
class ProcFile {
 public:
  ProcFile(pid_t thread, const char* name) {
    char path[64] = {};
    fmt::format_to_n(path, sizeof path - 1, "/proc/self/task/{}/{}", thread, name);
    const UniqueFd file(open(path, O_RDONLY | O_CLOEXEC));
    if (file && read(file.get(), text_, sizeof text_ - 1) < 0) text_[0] = '\0';
  }

  std::string_view text() const { return text_; }
  uint64_t NextNumber() { return strtoull(next_, &next_, 0); }

 private:
  char text_[256] = {};
  char* next_ = text_;
};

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

clockid_t CpuClockOf(pid_t thread) {
  constexpr uint32_t kPerThreadSchedulerClock = 6;
  return static_cast<clockid_t>(~static_cast<uint32_t>(thread) << 3 | kPerThreadSchedulerClock);
}

Duration CpuTimeOf(pid_t thread) {
  timespec time{};
  clock_gettime(CpuClockOf(thread), &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::optional<bool> IsAsleep(pid_t thread) {
  const ProcFile stat(thread, "stat");  // "id (name) state ..."
  const size_t name_end = stat.text().rfind(") ");
  if (name_end == std::string_view::npos) return std::nullopt;
  const std::string_view state = stat.text().substr(name_end + 2, 1);
  return state == "S" || state == "D";
}

std::optional<Duration> RunDelayOf(pid_t thread) {
  ProcFile schedstat(thread, "schedstat");  // "cpu_ns delay_ns slices"; zeros if not kept.
  if (schedstat.NextNumber() == 0) return std::nullopt;
  return std::chrono::nanoseconds(schedstat.NextNumber());
}

std::optional<KernelEntry> KernelEntryOf(pid_t thread) {
  ProcFile call(thread, "syscall");  // "number, six arguments, sp pc", "-1 sp pc" or "running".
  const bool system_call = !call.text().starts_with('-');
  for (int skipped = system_call ? 7 : 1; skipped > 0; --skipped) call.NextNumber();
  const KernelEntry entry{system_call, call.NextNumber(), call.NextNumber()};
  return entry.pc != 0 ? std::optional(entry) : std::nullopt;
}

void ShortenTimeSlices(pid_t thread) { SetTimeSlice(thread, kShortestSliceNs); }

void RestoreTimeSlices(pid_t thread) { SetTimeSlice(thread, 0); }

}  // namespace flare::internal
