#pragma once

#include <atomic>
#include <cerrno>

#include "flare/base/internal/system_calls.h"

namespace flare::test {

// While it lives, the scheduler can start no thread, as under `ulimit -u`.
class NoMoreThreads {
 public:
  NoMoreThreads() { refusals_ = 0; }

  int refusals() const { return refusals_; }

 private:
  static const internal::SystemCalls* Refusing() {
    static const internal::SystemCalls calls = [] {
      internal::SystemCalls refusing;
      refusing.pthread_create = [](pthread_t*, const pthread_attr_t*, void* (*)(void*), void*) {
        ++refusals_;
        return EAGAIN;
      };
      return refusing;
    }();
    return &calls;
  }

  static inline std::atomic<int> refusals_{0};
  const internal::ScopedSystemCalls scope_{Refusing()};
};

}  // namespace flare::test
