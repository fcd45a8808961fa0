#pragma once

#include <atomic>

namespace flare::internal {

// The unit of false sharing. Adjacent-line prefetch makes it two lines on current x86.
inline constexpr int kCacheLineBytes = 128;

// For critical sections of a few instructions that never wait. Costs one atomic operation. A
// waiter whose holder was preempted yields and then sleeps, so it is safe when oversubscribed.
class SpinLock {
 public:
  void lock() {
    if (!try_lock()) [[unlikely]]
      LockContended();
  }
  bool try_lock() { return !locked_.exchange(true, std::memory_order_acquire); }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  void LockContended();

  std::atomic<bool> locked_{false};
};

// std::lock_guard, without the cost of compiling <mutex>.
class [[nodiscard]] SpinGuard {
 public:
  explicit SpinGuard(SpinLock& lock) : lock_(lock) { lock_.lock(); }
  ~SpinGuard() { lock_.unlock(); }
  SpinGuard(const SpinGuard&) = delete;
  SpinGuard& operator=(const SpinGuard&) = delete;

 private:
  SpinLock& lock_;
};

}  // namespace flare::internal
