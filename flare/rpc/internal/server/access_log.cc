#include "flare/rpc/internal/server/access_log.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <filesystem>
#include <iterator>
#include <span>
#include <system_error>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/base/logging.h"
#include "flare/base/metrics.h"
#include "flare/fiber/blocking_region.h"
#include "flare/rpc/internal/call/call_metrics.h"

namespace flare::internal {
namespace {

constexpr Spool::Options kSpoolOptions = {.thread_name = "flare-access",
                                          .capacity = 65536,
                                          .batch = 4096,
                                          .delay = std::chrono::milliseconds(200)};
constexpr std::chrono::seconds kCloseTimeout{2};
constexpr size_t kMaxTextBytes = 512;  // Of each field that a peer can choose.

void AddText(std::string_view key, std::string_view text, std::string* line) {
  line->append(",\"").append(key).append("\":\"");
  for (const char c : ToPrintable(Truncate(text, kMaxTextBytes))) {
    if (c == '"' || c == '\\') line->push_back('\\');
    line->push_back(c);
  }
  line->push_back('"');
}

void AddMilliseconds(std::string_view key, Duration time, std::string* line) {
  const int64_t us = std::max<int64_t>(time / std::chrono::microseconds(1), 0);
  fmt::format_to(std::back_inserter(*line), ",\"{}\":{}.{:03}", key, us / 1000, us % 1000);
}

// Not with gmtime_r, which takes a lock that all threads share.
std::string BeginLine() {
  namespace chrono = std::chrono;
  const auto now = chrono::floor<chrono::microseconds>(chrono::system_clock::now());
  const auto midnight = chrono::floor<chrono::days>(now);
  const chrono::year_month_day date(midnight);
  const chrono::hh_mm_ss time(now - midnight);
  return fmt::format(R"({{"time":"{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}Z")",
                     static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                     static_cast<unsigned>(date.day()), time.hours().count(),
                     time.minutes().count(), time.seconds().count(), time.subseconds().count());
}

std::string FormatLine(const AccessLog::Entry& entry) {
  std::string line = BeginLine();
  line.reserve(320);  // Enough for most.
  const auto out = std::back_inserter(line);
  AddText("peer", entry.peer.ToString(), &line);
  AddText("protocol", entry.protocol, &line);
  AddText("method", entry.method, &line);
  AddText("status", NameOfStatus(entry.code), &line);
  AddMilliseconds("duration_ms", entry.latency, &line);
  AddMilliseconds("queue_ms", entry.queue_wait, &line);
  if (entry.reply_bytes) {
    const size_t bytes = *entry.reply_bytes + (entry.http ? entry.http->body_bytes : 0);
    fmt::format_to(out, ",\"reply_bytes\":{}", bytes);
  }
  if (entry.http) {
    AddText("http_method", entry.http->verb, &line);
    AddText("path", entry.http->path, &line);
    fmt::format_to(out, ",\"http_status\":{}", entry.http->status);
  }
  if (!entry.principal.empty()) AddText("principal", entry.principal, &line);
  if (!entry.trace_id.empty()) AddText("trace_id", entry.trace_id, &line);
  line += "}\n";
  return line;
}

Counter& DroppedLines() {
  static auto& dropped = *new Counter("flare_access_log_dropped_lines_total",
                                      "Lines that did not reach the access log.");
  return dropped;
}

// The process's own streams are not opened again. That fails for a socket, which is what systemd
// gives, and for another user's pipe. In a file, it would have a position of its own.
int OpenToAppend(const std::string& path) {
  if (path == "/dev/stdout") return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  if (path == "/dev/stderr") return fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
  // Without O_NONBLOCK, opening a pipe that nobody reads would wait for ever.
  return open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0640);
}

// The spool's thread has it to itself.
class LogFile {
 public:
  explicit LogFile(std::string path) : path_(std::move(path)) {}

  Status Open() {
    UniqueFd file(OpenToAppend(path_));
    if (!file) return Failure("open");
    file_ = std::move(file);
    return {};
  }

  void Write(std::span<std::string> lines, uint64_t dropped) {
    if (dropped != 0) WarnOfLoss(dropped, "they came faster than the file took them");
    if (WasMoved()) {
      if (const Status opened = Open(); !opened.ok()) {
        FLARE_LOG_WARNING_EVERY_SECOND("{}; writing on to the old file", opened.message());
      }
    }
    std::sort(lines.begin(), lines.end());  // They begin with their time.
    // Up to PIPE_BUF, a write is not mixed with those of others, even in a pipe.
    std::string gathered;
    for (const std::string& line : lines) {
      if (gathered.size() + line.size() > PIPE_BUF) WriteAll(std::exchange(gathered, {}));
      gathered += line;
    }
    WriteAll(gathered);
  }

 private:
  Status Failure(const char* verb) const {
    const int error = errno;
    return Status(error, fmt::format("cannot {} the access log {}: {}", verb, path_,
                                     std::generic_category().message(error)));
  }

  static void WarnOfLoss(uint64_t lines, std::string_view why) {
    FLARE_LOG_WARNING_EVERY_SECOND("Dropped {} lines of the access log: {}", lines, why);
  }

  bool WasMoved() const {
    struct stat named {};
    struct stat opened {};
    return stat(path_.c_str(), &named) != 0 || fstat(file_.get(), &opened) != 0 ||
           named.st_dev != opened.st_dev || named.st_ino != opened.st_ino;
  }

  // As a write that blocks.
  ssize_t WriteSome(std::string_view bytes) const {
    for (pollfd room{.fd = file_.get(), .events = POLLOUT, .revents = 0};; poll(&room, 1, -1)) {
      const ssize_t written = write(file_.get(), bytes.data(), bytes.size());
      if (written >= 0 || errno != EAGAIN) return written;
    }
  }

  void WriteAll(std::string_view lines) {
    if (torn_ && WriteSome("\n") == 1) torn_ = false;
    while (!lines.empty()) {
      const ssize_t written = WriteSome(lines);
      if (written <= 0) {
        const Status failure = Failure("write");
        const auto lost = std::ranges::count(lines, '\n');
        DroppedLines().Add(static_cast<double>(lost));
        return WarnOfLoss(lost, failure.message());
      }
      torn_ = lines[written - 1] != '\n';
      lines.remove_prefix(written);
    }
  }

  std::string path_;
  UniqueFd file_;
  bool torn_ = false;  // The disk filled up in the middle of a line.
};

}  // namespace

Expected<std::unique_ptr<AccessLog>> AccessLog::Open(const std::string& path) {
  // It is opened again later, when the program may be in another folder.
  std::error_code no_folder;
  LogFile file(std::filesystem::current_path(no_folder) / path);
  if (Status opened = file.Open(); !opened.ok()) return opened;
  DroppedLines();  // It shows from now on.
  return std::make_unique<AccessLog>(
      [file = std::move(file)](std::span<std::string> lines, uint64_t dropped) mutable {
        file.Write(lines, dropped);
      });
}

AccessLog::AccessLog(Spool::Deliver write) : spool_(kSpoolOptions, std::move(write)) {}

void AccessLog::Add(const Entry& entry) {
  // Counted here, as the spool's thread may be stuck.
  if (!spool_.Add([&] { return FormatLine(entry); })) DroppedLines().Add(1);
}

void AccessLog::Close() {
  const fiber::BlockingRegion blocking;
  if (!spool_.Close(TimeAfter(kCloseTimeout))) {
    FLARE_LOG_WARNING("The access log is stuck, so its last lines may be lost.");
  }
}

}  // namespace flare::internal
