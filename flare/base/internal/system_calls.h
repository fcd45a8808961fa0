// The one seam to the operating system: the calls that fail or fall short in production go through
// this table, so that a test can make them do so.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <atomic>
#include <ctime>
#include <string>

namespace flare::internal {

struct SystemCalls {
  int (*socket)(int, int, int) = ::socket;
  int (*connect)(int, const sockaddr*, socklen_t) = ::connect;
  int (*accept4)(int, sockaddr*, socklen_t*, int) = ::accept4;
  ssize_t (*recv)(int, void*, size_t, int) = ::recv;
  ssize_t (*send)(int, const void*, size_t, int) = ::send;
  ssize_t (*sendmsg)(int, const msghdr*, int) = ::sendmsg;
  void* (*mmap)(void*, size_t, int, int, int, off_t) = ::mmap;
  int (*madvise)(void*, size_t, int) = ::madvise;
  int (*mprotect)(void*, size_t, int) = ::mprotect;
  int (*pthread_create)(pthread_t*, const pthread_attr_t*, void* (*)(void*),
                        void*) = ::pthread_create;
  time_t (*time)(time_t*) = ::time;  // For the life of TLS sessions.
};

extern std::atomic<const SystemCalls*> system_calls;

inline const SystemCalls& System() { return *system_calls.load(std::memory_order_acquire); }

// Routes the process's calls through `calls` while it lives. Other threads may be in one of them
// when it ends, so `calls` should be static.
class ScopedSystemCalls {
 public:
  explicit ScopedSystemCalls(const SystemCalls* calls) : previous_(system_calls.exchange(calls)) {}
  ~ScopedSystemCalls() { system_calls = previous_; }
  ScopedSystemCalls(const ScopedSystemCalls&) = delete;
  ScopedSystemCalls& operator=(const ScopedSystemCalls&) = delete;

 private:
  const SystemCalls* previous_;
};

// strerror, for any thread.
std::string ErrnoText(int error);

}  // namespace flare::internal
