// What code that is compiled with -fsanitize=thread calls, the C library's functions that the
// linker sends here (--wrap), and `new`. Each tells the tracer, and then does what was asked.
#include <pthread.h>
#include <sys/epoll.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "tools/bench/sharing_tracer/tracer.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define READ(address, size) \
  flare::bench::NoteAccess(address, size, /*write=*/false, __builtin_return_address(0))
#define WRITE(address, size) \
  flare::bench::NoteAccess(address, size, /*write=*/true, __builtin_return_address(0))

#define PLAIN_HOOKS(size)                                        \
  void __tsan_read##size(void* address) { READ(address, size); } \
  void __tsan_write##size(void* address) { WRITE(address, size); }

#define UPDATE_HOOK(T, bits, name, builtin)                                     \
  T __tsan_atomic##bits##_##name(volatile T* address, T value, int /*order*/) { \
    WRITE(address, sizeof(T));                                                  \
    return builtin(address, value, __ATOMIC_SEQ_CST);                           \
  }

// One that fails has still taken the line for writing.
#define COMPARE_HOOK(T, bits, name)                                                           \
  bool __tsan_atomic##bits##_##name(volatile T* address, T* expected, T value, int /*order*/, \
                                    int /*failure_order*/) {                                  \
    WRITE(address, sizeof(T));                                                                \
    return __atomic_compare_exchange_n(address, expected, value, false, __ATOMIC_SEQ_CST,     \
                                       __ATOMIC_SEQ_CST);                                     \
  }

#define ATOMIC_HOOKS(T, bits)                                                 \
  T __tsan_atomic##bits##_load(const volatile T* address, int /*order*/) {    \
    READ(address, sizeof(T));                                                 \
    return __atomic_load_n(address, __ATOMIC_SEQ_CST);                        \
  }                                                                           \
  void __tsan_atomic##bits##_store(volatile T* address, T value, int order) { \
    WRITE(address, sizeof(T));                                                \
    if (order == __ATOMIC_SEQ_CST) {                                          \
      __atomic_store_n(address, value, __ATOMIC_SEQ_CST);                     \
    } else {                                                                  \
      __atomic_store_n(address, value, __ATOMIC_RELEASE);                     \
    }                                                                         \
  }                                                                           \
  UPDATE_HOOK(T, bits, exchange, __atomic_exchange_n)                         \
  UPDATE_HOOK(T, bits, fetch_add, __atomic_fetch_add)                         \
  UPDATE_HOOK(T, bits, fetch_sub, __atomic_fetch_sub)                         \
  UPDATE_HOOK(T, bits, fetch_and, __atomic_fetch_and)                         \
  UPDATE_HOOK(T, bits, fetch_or, __atomic_fetch_or)                           \
  UPDATE_HOOK(T, bits, fetch_xor, __atomic_fetch_xor)                         \
  COMPARE_HOOK(T, bits, compare_exchange_strong)                              \
  COMPARE_HOOK(T, bits, compare_exchange_weak)

#define LOCK_HOOK(name, Lock)     \
  int __real_##name(Lock* lock);  \
  int __wrap_##name(Lock* lock) { \
    WRITE(lock, sizeof(int));     \
    return __real_##name(lock);   \
  }

#define COPY_HOOK(name)                                          \
  void* __real_##name(void* to, const void* from, size_t size);  \
  void* __wrap_##name(void* to, const void* from, size_t size) { \
    READ(from, size);                                            \
    WRITE(to, size);                                             \
    return __real_##name(to, from, size);                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

void __tsan_init() {}

PLAIN_HOOKS(1)
PLAIN_HOOKS(2)
PLAIN_HOOKS(4)
PLAIN_HOOKS(8)
PLAIN_HOOKS(16)
void __tsan_read_range(void* address, size_t size) { READ(address, size); }
void __tsan_write_range(void* address, size_t size) { WRITE(address, size); }
void __tsan_vptr_update(void* address, void* /*value*/) { WRITE(address, sizeof(void*)); }

ATOMIC_HOOKS(uint8_t, 8)
ATOMIC_HOOKS(uint16_t, 16)
ATOMIC_HOOKS(uint32_t, 32)
ATOMIC_HOOKS(uint64_t, 64)
void __tsan_atomic_thread_fence(int /*order*/) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
void __tsan_atomic_signal_fence(int /*order*/) {}

LOCK_HOOK(pthread_mutex_lock, pthread_mutex_t)
LOCK_HOOK(pthread_mutex_trylock, pthread_mutex_t)
LOCK_HOOK(pthread_rwlock_rdlock, pthread_rwlock_t)
LOCK_HOOK(pthread_rwlock_wrlock, pthread_rwlock_t)

COPY_HOOK(memcpy)
COPY_HOOK(memmove)

void* __real_memset(void* to, int byte, size_t size);
void* __wrap_memset(void* to, int byte, size_t size) {
  WRITE(to, size);
  return __real_memset(to, byte, size);
}

int __real_epoll_wait(int fd, epoll_event* events, int most, int timeout_ms);
int __wrap_epoll_wait(int fd, epoll_event* events, int most, int timeout_ms) {
  flare::bench::NotePoll();
  return __real_epoll_wait(fd, events, most, timeout_ms);
}

}  // extern "C"

namespace {

void* Noted(void* address, size_t size, const void* caller) {
  if (!address) throw std::bad_alloc();
  flare::bench::NoteAllocation(address, size, caller);
  return address;
}

void* Allocate(size_t size, const void* caller) {
  return Noted(malloc(std::max<size_t>(size, 1)), size, caller);
}

void* Allocate(size_t size, std::align_val_t alignment, const void* caller) {
  return Noted(aligned_alloc(static_cast<size_t>(alignment), size), size, caller);
}

}  // namespace

// jemalloc's `delete` frees these.
void* operator new(size_t size) { return Allocate(size, __builtin_return_address(0)); }
void* operator new[](size_t size) { return Allocate(size, __builtin_return_address(0)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return Allocate(size, alignment, __builtin_return_address(0));
}
void* operator new[](size_t size, std::align_val_t alignment) {
  return Allocate(size, alignment, __builtin_return_address(0));
}
