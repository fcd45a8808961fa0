#include "flare/base/internal/log/log_queue.h"

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace flare::internal {
namespace {

// Waking the thread is a system call under the lock that all who log must take. So while lines come
// closer together than this, it sleeps for this long by itself, and nobody has to wake it.
constexpr std::chrono::microseconds kGatheringTime{500};

}  // namespace

LogQueue::LogQueue(Deliver deliver) : deliver_(std::move(deliver)) {
  // The thread inherits the mask. A handler that flushes must not run on it.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([this] { Run(); }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void LogQueue::Push(LogLine line) {
  const size_t bytes = sizeof line + line.text.size();
  const size_t limit = line.severity >= Severity::kError ? kMaxBytes : kMaxBytes / 4 * 3;
  {
    const std::lock_guard lock(mutex_);
    ++pushed_;
    if (bytes_ + bytes > limit && line.severity != Severity::kFatal) {
      ++dropped_;
    } else {
      bytes_ += bytes;
      lines_.push_back(std::move(line));
    }
  }
  filled_.notify_one();
}

// It polls, since a signal handler can take no lock.
bool LogQueue::Flush() {
  const uint64_t goal = pushed_;
  const auto deadline = std::chrono::steady_clock::now() + kFlushTimeout;
  for (uint64_t delivered = delivered_; delivered < goal; delivered = delivered_) {
    if (delivered == stuck_at_ || std::chrono::steady_clock::now() > deadline) {
      stuck_at_ = delivered;
      return false;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

void LogQueue::Run() {
  pthread_setname_np(pthread_self(), "flare-log");
  for (;;) {
    const auto idle_since = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    filled_.wait(lock, [this] { return !lines_.empty() || dropped_ != 0; });
    const std::vector<LogLine> lines = std::exchange(lines_, {});
    const uint64_t dropped = std::exchange(dropped_, 0);
    bytes_ = 0;
    lock.unlock();
    const auto began = std::chrono::steady_clock::now();
    deliver_(lines, dropped);
    delivered_ += lines.size() + dropped;
    if (began - idle_since < kGatheringTime) std::this_thread::sleep_until(began + kGatheringTime);
  }
}

}  // namespace flare::internal
