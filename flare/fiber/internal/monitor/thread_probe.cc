#include "flare/fiber/internal/monitor/thread_probe.h"

#include <fcntl.h>
#include <fmt/format.h>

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

}  // namespace flare::internal
