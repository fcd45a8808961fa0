// Stands between those who log and a destination that may stall.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "flare/base/internal/log/logging.h"

namespace flare::internal {

struct LogLine {
  Severity severity;
  std::chrono::system_clock::time_point time;
  std::string text;  // With its prefix and its newline.
};

// A bounded queue of lines, and a thread that delivers them in order and sleeps while there are
// none. It lives until the process ends, as that thread may be stuck for ever. Thread-safe.
class LogQueue {
 public:
  // Gets the lines that have gathered, and the number that were dropped meanwhile. It may block,
  // and must not log.
  using Deliver = std::function<void(std::span<const LogLine> lines, uint64_t dropped)>;

  // For lines that wait. As many again may be with Deliver.
  static constexpr size_t kMaxBytes = size_t{4} << 20;
  // How long a process that is ending waits for a destination.
  static constexpr std::chrono::seconds kFlushTimeout{2};

  explicit LogQueue(Deliver deliver);
  LogQueue(const LogQueue&) = delete;
  LogQueue& operator=(const LogQueue&) = delete;
  ~LogQueue() = delete;

  // Never waits for the destination. A full queue drops the line, unless it is fatal. The last
  // quarter is kept for errors.
  void Push(LogLine line);

  // Waits until the lines pushed so far are delivered, and returns false if kFlushTimeout passes
  // first. After that it fails at once, until the destination has moved. Async-signal-safe.
  bool Flush();

 private:
  [[noreturn]] void Run();

  const Deliver deliver_;

  std::mutex mutex_;
  std::condition_variable filled_;
  std::vector<LogLine> lines_;
  size_t bytes_ = 0;
  uint64_t dropped_ = 0;

  // Both count dropped lines too, so a flush also waits for the news of them.
  std::atomic<uint64_t> pushed_{0};
  std::atomic<uint64_t> delivered_{0};
  std::atomic<uint64_t> stuck_at_{UINT64_MAX};  // delivered_, when a flush last gave up.
};

}  // namespace flare::internal
