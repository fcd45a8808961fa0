#include "flare/rpc/internal/server/exception_log.h"

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <exception>
#include <functional>
#include <mutex>
#include <string>

#include "flare/base/chrono.h"
#include "flare/base/internal/secret.h"
#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxTextBytes = 4096;
// Not a hash of the text, against which a caller could test its guesses.
constexpr size_t kReferenceBytes = 6;
constexpr std::chrono::seconds kSharedFor{1};

struct Line {
  std::string text;
  std::string reference;
  SteadyTime logged_at;
};

// By the hash of their text. Two that meet in one place only cost the log more lines.
struct RecentLines {
  std::mutex mutex;
  std::array<Line, 64> lines;
};

std::string TextOfException() {
  try {
    throw;
  } catch (const std::exception& exception) {
    return ToPrintable(Truncate(exception.what(), kMaxTextBytes));
  } catch (...) {
    return "something that is not a std::exception";
  }
}

std::string LogWithReference(const std::string& text) {
  static auto* recent = new RecentLines;
  const SteadyTime now = ReadSteadyClock();
  std::unique_lock lock(recent->mutex);
  Line& line = recent->lines[std::hash<std::string>()(text) % recent->lines.size()];
  if (line.text == text && now - line.logged_at < kSharedFor) return line.reference;
  line = {text, RandomHex(kReferenceBytes), now};
  std::string reference = line.reference;
  lock.unlock();
  FLARE_LOG_ERROR("{} (reference {})", text, reference);
  return reference;
}

}  // namespace

Status ReportException(std::string_view method) {
  const std::string reference =
      LogWithReference(fmt::format("{} threw: {}", method, TextOfException()));
  return Status(
      rpc::STATUS_FAILED,
      fmt::format("{} threw; the server's log has the cause (reference {})", method, reference));
}

}  // namespace flare::internal
