// glog formats a line and then, under its one lock, hands it to the Logger of its severity and of
// each lower one, in that order. Those are replaced here by ones that feed a queue. It has no such
// seam for stderr, so its flags are set to write nothing there, and the queue's thread does.
#include <fmt/core.h>
#include <glog/logging.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <typeinfo>
#include <utility>

#include "flare/base/internal/log/child_log.h"
#include "flare/base/internal/log/log_queue.h"
#include "flare/init/internal/logging.h"
#include "flare/rpc/trace.h"

namespace flare::internal {
namespace {

using google::base::Logger;
using std::chrono::system_clock;

constexpr int kSeverities = google::NUM_SEVERITIES;

#if __has_include(<glog/flags.h>)  // 0.7
using GlogTime = const system_clock::time_point&;
system_clock::time_point ToGlog(system_clock::time_point time) { return time; }
system_clock::time_point FromGlog(GlogTime time) { return time; }
#else
using GlogTime = time_t;
time_t ToGlog(system_clock::time_point time) { return system_clock::to_time_t(time); }
system_clock::time_point FromGlog(GlogTime time) { return system_clock::from_time_t(time); }
#endif

// Not through stdio, whose lock exit() would wait for.
void WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    if (const ssize_t written = write(fd, bytes.data(), bytes.size()); written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

// By hand, since whoever is flushing may hold glog's lock.
LogLine NoticeOfDrops(uint64_t dropped) {
  const auto now = system_clock::now();
  const time_t seconds = system_clock::to_time_t(now);
  tm parts{};
  char stamp[32];
  strftime(stamp, sizeof stamp, "%Y%m%d %H:%M:%S", localtime_r(&seconds, &parts));
  return {Severity::kError, now,
          fmt::format("E{}.{:06} {:5} async_logging.cc:{}] Dropped {} log lines: they came faster "
                      "than the log's destination took them\n",
                      stamp, now.time_since_epoch() / std::chrono::microseconds(1) % 1000000,
                      gettid(), __LINE__, dropped)};
}

// Where glog would have written.
class Destinations {
 public:
  Destinations()
      : to_files_(!FLAGS_logtostderr && !FLAGS_logtostdout),
        to_stdout_(FLAGS_logtostdout),
        stderr_threshold_(!to_stdout_ && (FLAGS_logtostderr || FLAGS_alsologtostderr)
                              ? 0
                              : FLAGS_stderrthreshold) {
    for (int i = 0; i < kSeverities; ++i) {
      files_[i] = google::base::GetLogger(static_cast<google::LogSeverity>(i));
    }
  }

  // glog may delete any other kind of Logger when it is replaced.
  bool AreGlogsOwn() const {
    return std::ranges::all_of(files_, [](const Logger* file) {
      return strstr(typeid(*file).name(), "LogFileObject") != nullptr;
    });
  }

  void Write(std::span<const LogLine> lines) {
    if (to_files_) WriteFiles(lines);
    WriteStreams(lines);
  }

  void WriteStreams(std::span<const LogLine> lines) const {
    std::string gathered;
    int gathered_for = -1;
    for (const LogLine& line : lines) {
      const bool severe = static_cast<int>(line.severity) >= stderr_threshold_;
      if (!severe && !to_stdout_) continue;
      const int fd = severe ? STDERR_FILENO : STDOUT_FILENO;
      // Up to PIPE_BUF, a write is not mixed with those of other processes.
      if (fd != gathered_for || gathered.size() + line.text.size() > PIPE_BUF) {
        WriteAll(std::exchange(gathered_for, fd), gathered);
        gathered.clear();
      }
      gathered += line.text;
    }
    WriteAll(gathered_for, gathered);
  }

  void ForgetFile(int severity) {
    const std::lock_guard lock(mutex_);
    files_[severity] = nullptr;
  }

  bool to_files() const { return to_files_; }

  void WriteFiles(std::span<const LogLine> lines) {
    const std::lock_guard lock(mutex_);
    for (int severity = 0; severity < kSeverities; ++severity) {
      Logger* file = files_[severity];
      if (!file) continue;
      for (const LogLine& line : lines) {
        if (static_cast<int>(line.severity) < severity) continue;
        file->Write(false, ToGlog(line.time), line.text.data(), line.text.size());
      }
      file->Flush();
    }
  }

 private:
  const bool to_files_;
  const bool to_stdout_;
  const int stderr_threshold_;
  std::mutex mutex_;
  std::array<Logger*, kSeverities> files_{};
};

// These live until the process ends.
Destinations* destinations = nullptr;
LogQueue* queue = nullptr;
std::atomic<bool> exiting{false};
bool forked = false;  // This process has no thread for the queue.

bool FlushQueue() { return forked || queue->Flush(); }

// A child's errors also go to files, since a daemon has no stderr. That takes locks which may never
// be released, so it is left to a thread that the child can give up on.
void SubmitInChild(LogLine line) {
  destinations->WriteStreams({&line, 1});
  if (line.severity < Severity::kError || !destinations->to_files()) return;
  static auto* const own_queue =
      new LogQueue([](std::span<const LogLine> lines, uint64_t /*dropped*/) {
        destinations->WriteFiles(lines);
      });
  own_queue->Push(std::move(line));
  own_queue->Flush();
}

// A daemon forks just after the start has been logged. If that line were still being written, the
// child would inherit those locks taken.
void FlushBeforeFork() {
  if (destinations->to_files()) FlushQueue();
}

void Submit(LogLine line) {
  if (forked) return SubmitInChild(std::move(line));
  const bool fatal = line.severity == Severity::kFatal;
  queue->Push(std::move(line));
  if ((fatal || exiting) && !FlushQueue() && fatal) {
    // glog would now write a stack trace to stderr, and might never get to end the process.
    signal(SIGABRT, SIG_DFL);
    std::abort();
  }
}

// glog calls a Logger on the fiber that logs.
std::string WithTraceId(std::string_view line) {
  const std::string& id = GetCurrentTrace().trace_id;
  if (id.empty()) return std::string(line);
  if (line.ends_with('\n')) line.remove_suffix(1);
  return fmt::format("{} trace_id={}\n", line, id);
}

class QueueingLogger final : public Logger {
 public:
  explicit QueueingLogger(int severity) : severity_(severity) {}
  // ShutdownGoogleLogging deletes this, and then the file.
  ~QueueingLogger() override {
    if (forked) return;
    FlushQueue();
    destinations->ForgetFile(severity_);
  }

  void Write(bool /*force_flush*/, GlogTime time, const char* text, size_t size) override {
    if (size == 0) return;
    static int highest = 0;  // Of the Loggers that this line has passed. Under glog's lock.
    highest = std::max(highest, severity_);
    if (severity_ != 0) return;
    Submit({static_cast<Severity>(std::exchange(highest, 0)), FromGlog(time),
            WithTraceId({text, size})});
  }
  void Flush() override { FlushQueue(); }
  uint32_t LogSize() override { return 0; }

 private:
  const int severity_;
};

// The lines just before a crash are the ones most wanted.
void FlushOnCrash() {
  struct sigaction flush {};
  flush.sa_flags = SA_RESETHAND | SA_ONSTACK;
  flush.sa_handler = [](int number) {
    FlushQueue();
    raise(number);
  };
  for (const int number : {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    struct sigaction current {};
    sigaction(number, nullptr, &current);
    if (current.sa_handler == SIG_DFL) sigaction(number, &flush, nullptr);
  }
}

}  // namespace

AsyncLogging::AsyncLogging() {
  if (destinations) return;
  destinations = new Destinations;
  if (!destinations->AreGlogsOwn()) return;
  queue = new LogQueue([](std::span<const LogLine> lines, uint64_t dropped) {
    destinations->Write(lines);
    if (dropped != 0) destinations->Write({{NoticeOfDrops(dropped)}});
  });
  FLAGS_logtostderr = FLAGS_logtostdout = FLAGS_alsologtostderr = false;
  FLAGS_stderrthreshold = kSeverities;
  for (int i = 0; i < kSeverities; ++i) {
    google::base::SetLogger(static_cast<google::LogSeverity>(i), new QueueingLogger(i));
  }
  FlushOnCrash();
  pthread_atfork(FlushBeforeFork, nullptr, [] { forked = true; });
  SetChildLogSink(SubmitInChild);
  std::atexit([] {
    exiting = true;  // Destructors may log later still.
    FlushQueue();
  });
}

AsyncLogging::~AsyncLogging() {
  if (queue) FlushQueue();
}

}  // namespace flare::internal
