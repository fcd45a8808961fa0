#include "flare/base/internal/log/child_log.h"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <string>

namespace flare::internal {
namespace {

using std::chrono::system_clock;

void WriteToStderr(LogLine line) {  // NOLINT(performance-unnecessary-value-param): a sink's type.
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, line.text.data(), line.text.size());
}

std::atomic<std::chrono::seconds> ahead_of_utc{};
std::atomic<void (*)(LogLine)> child_sink{WriteToStderr};

std::string FormatLocalTime(system_clock::time_point time) {
  const auto local = std::chrono::floor<std::chrono::microseconds>(time) + ahead_of_utc.load();
  const auto midnight = std::chrono::floor<std::chrono::days>(local);
  const std::chrono::year_month_day date(midnight);
  const std::chrono::hh_mm_ss clock(local - midnight);
  return fmt::format("{:04}{:02}{:02} {:02}:{:02}:{:02}.{:06}", int{date.year()},
                     unsigned{date.month()}, unsigned{date.day()}, clock.hours().count(),
                     clock.minutes().count(), clock.seconds().count(), clock.subseconds().count());
}

}  // namespace

void PrepareChildLog() {
  const time_t now = time(nullptr);
  if (tm parts{}; localtime_r(&now, &parts)) ahead_of_utc = std::chrono::seconds(parts.tm_gmtoff);
}

void SetChildLogSink(void (*sink)(LogLine line)) { child_sink = sink; }

void LogInChild(Severity severity, LogSite site, std::string_view message) {
  const system_clock::time_point now = system_clock::now();
  const std::string_view path = site.file;
  child_sink.load()({severity, now,
                     fmt::format("{}{} {:5} {}:{}] {}\n", "IWEF"[static_cast<int>(severity)],
                                 FormatLocalTime(now), gettid(), path.substr(path.rfind('/') + 1),
                                 site.line, message)});
}

}  // namespace flare::internal
