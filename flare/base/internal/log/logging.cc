#include "flare/base/internal/log/logging.h"

#include <fmt/format.h>
#include <glog/logging.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <string_view>

#include "flare/base/chrono.h"
#include "flare/base/internal/forked.h"
#include "flare/base/internal/log/child_log.h"

namespace flare::internal {
namespace {

std::string EscapeControlCharacters(std::string_view text) {
  std::string escaped;
  escaped.reserve(text.size());
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '\n') {
      escaped += "\\n";
    } else if (c == '\r') {
      escaped += "\\r";
    } else if (byte < ' ' || byte == 0x7f) {
      escaped += fmt::format("\\x{:02x}", byte);
    } else {
      escaped += c;
    }
  }
  return escaped;
}

// A format can still fail at run time, on a null string say. That must not fail the caller.
std::string Format(fmt::string_view format, fmt::format_args args) {
  try {
    return fmt::vformat(format, args);
  } catch (const fmt::format_error& error) {
    return fmt::format("{} (cannot format: {})", format, error.what());
  }
}

// Every line leaves through here.
void WriteLine(Severity severity, LogSite site, std::string_view message) {
  static constexpr google::LogSeverity kGlogSeverities[] = {google::GLOG_INFO, google::GLOG_WARNING,
                                                            google::GLOG_ERROR, google::GLOG_FATAL};
  if (InForkedChild()) {
    return LogInChild(severity, site, EscapeControlCharacters(message));
  }
  google::LogMessage(site.file, site.line, kGlogSeverities[static_cast<int>(severity)]).stream()
      << EscapeControlCharacters(message);
}

}  // namespace

void VLog(Severity severity, LogSite site, fmt::string_view format, fmt::format_args args) {
  // The admin port may be changing it.
  const int least = std::atomic_ref(FLAGS_minloglevel).load(std::memory_order_relaxed);
  if (static_cast<int>(severity) < least) return;
  const int saved_errno = errno;
  WriteLine(severity, site, Format(format, args));
  errno = saved_errno;
}

void VLogFatal(LogSite site, const char* failed_check, fmt::string_view format,
               fmt::format_args args) {
  std::string message = Format(format, args);
  if (failed_check) {
    message =
        fmt::format("Check failed: {}{}{}", failed_check, message.empty() ? "" : ": ", message);
  }
  WriteLine(Severity::kFatal, site, message);
  std::abort();
}

void FailCheck(LogSite site, const char* condition) { VLogFatal(site, condition, "", {}); }

std::string DescribeComparison(const char* condition, fmt::format_args sides) {
  return condition + Format(" ({} vs. {})", sides);
}

bool LogLimiter::Once() { return Admit(0, INT64_MAX); }

bool LogLimiter::EverySecond() {
  const std::chrono::nanoseconds now = ReadSteadyClock().time_since_epoch();
  return Admit(now.count(), (now + std::chrono::seconds(1)).count());
}

bool LogLimiter::Admit(int64_t now_ns, int64_t then_closed_until_ns) {
  int64_t closed_until_ns = closed_until_ns_.load(std::memory_order_relaxed);
  return now_ns >= closed_until_ns &&
         closed_until_ns_.compare_exchange_strong(closed_until_ns, then_closed_until_ns,
                                                  std::memory_order_relaxed);
}

}  // namespace flare::internal
