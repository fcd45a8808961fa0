#include "flare/fiber/internal/context/thread_ties.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <pthread.h>
#include <threads.h>

#include <cerrno>
#include <cstdio>

#include "flare/base/internal/sanitizers.h"
#include "flare/base/internal/thread_local.h"

// Everything here can be called before main, from within malloc, and before a sanitizer is ready.
// So it has no initialiser to run, allocates nothing, and is not instrumented.
#if defined(__clang__)
#define FLARE_BARE __attribute__((disable_sanitizer_instrumentation))
#else
#define FLARE_BARE __attribute__((no_sanitize("address", "thread", "undefined")))
#endif

// Weak, so that a program still links if another library does the same. A sanitizer's own are weak
// and come first, so there ours must be strong.
#if FLARE_INTERNAL_ASAN || FLARE_INTERNAL_TSAN
#define FLARE_WRAPPER [[gnu::visibility("default")]] FLARE_BARE
#else
#define FLARE_WRAPPER [[gnu::weak, gnu::visibility("default")]] FLARE_BARE
#endif

namespace flare::internal {
namespace {

// Not initial-exec: dlopen could then refuse a library for the size of its other thread_locals.
constinit thread_local ThreadTies ties;

// Not RTLD_DEFAULT, which may begin its search in the caller's own library.
FLARE_BARE void* AsOthersFind(const char* name) { return dlsym(dlopen(nullptr, RTLD_LAZY), name); }

// The function that `name` would be without ours. `sanitizers` is theirs, or null.
FLARE_BARE void* Next(void** cache, void* sanitizers, const char* name) {
  void* function = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (function) [[likely]]
    return function;
  function = sanitizers ? sanitizers : dlsym(RTLD_NEXT, name);
  if (!function) function = AsOthersFind(name);  // Our library is searched after libc.
  __atomic_store_n(cache, function, __ATOMIC_RELAXED);
  return function;
}

FLARE_BARE int CountIf(bool taken, int result) {
  ties.locks += taken;
  return result;
}

// A robust mutex whose owner has died is locked all the same.
FLARE_BARE int CountUnlessFailed(int error) {
  return CountIf(error == 0 || error == EOWNERDEAD, error);
}

// Never below zero: some code unlocks what another thread has locked.
FLARE_BARE void Uncount() { ties.locks -= ties.locks > 0; }

struct Initialising {
  FLARE_BARE Initialising() { ++ties.locks; }
  FLARE_BARE ~Initialising() { Uncount(); }
};

}  // namespace

FLARE_INTERNAL_OPAQUE ThreadTies& TiesOfThisThread() {
  NotPure();
  return ties;
}

bool AllLocksAreCounted() {
  const auto call_as_others_do = [](const char* name, pthread_mutex_t* mutex) {
    reinterpret_cast<int (*)(pthread_mutex_t*)>(AsOthersFind(name))(mutex);
    return TiesOfThisThread().locks;
  };
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  const int while_held = call_as_others_do("pthread_mutex_lock", &mutex);
  return call_as_others_do("pthread_mutex_unlock", &mutex) < while_held;
}

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-reserved-identifier, readability-*)

#define FLARE_NEXT(name) \
  reinterpret_cast<decltype(&name)>(Next(&next_##name, (void*)&__interceptor_##name, #name))

// Defines `name`, in whose body FLARE_NEXT(name) is the function that it replaces.
#define FLARE_WRAP(Result, name)             \
  [[gnu::weak]] void __interceptor_##name(); \
  static void* next_##name;                  \
  FLARE_WRAPPER Result name

#define FLARE_WRAP_LOCK(name, parameters, arguments)      \
  FLARE_WRAP(int, name) parameters noexcept {             \
    return CountUnlessFailed(FLARE_NEXT(name) arguments); \
  }

#define FLARE_WRAP_UNLOCK(name, Lock)           \
  FLARE_WRAP(int, name)(Lock * lock) noexcept { \
    Uncount();                                  \
    return FLARE_NEXT(name)(lock);              \
  }

// The four ways to take a pthread lock: at once, by trying, and until a time on either clock.
#define FLARE_WRAP_LOCKS(Lock, prefix, how)                                              \
  FLARE_WRAP_LOCK(prefix##how, (Lock * lock), (lock))                                    \
  FLARE_WRAP_LOCK(prefix##try##how, (Lock * lock), (lock))                               \
  FLARE_WRAP_LOCK(prefix##timed##how, (Lock * lock, const timespec* time), (lock, time)) \
  FLARE_WRAP_LOCK(prefix##clock##how, (Lock * lock, clockid_t id, const timespec* time), \
                  (lock, id, time))

}  // namespace flare::internal

using flare::internal::CountIf;
using flare::internal::CountUnlessFailed;
using flare::internal::Initialising;
using flare::internal::Next;
using flare::internal::Uncount;

extern "C" {

// clang-format off
FLARE_WRAP_LOCKS(pthread_mutex_t, pthread_mutex_, lock)
FLARE_WRAP_UNLOCK(pthread_mutex_unlock, pthread_mutex_t)

FLARE_WRAP_LOCKS(pthread_rwlock_t, pthread_rwlock_, rdlock)
FLARE_WRAP_LOCKS(pthread_rwlock_t, pthread_rwlock_, wrlock)
FLARE_WRAP_UNLOCK(pthread_rwlock_unlock, pthread_rwlock_t)

FLARE_WRAP_LOCK(pthread_spin_lock, (pthread_spinlock_t* lock), (lock))
FLARE_WRAP_LOCK(pthread_spin_trylock, (pthread_spinlock_t* lock), (lock))
FLARE_WRAP_UNLOCK(pthread_spin_unlock, pthread_spinlock_t)

FLARE_WRAP_LOCK(ftrylockfile, (FILE* file), (file))
FLARE_WRAP(void, flockfile)(FILE* file) noexcept {
  FLARE_NEXT(flockfile)(file);
  CountIf(true, 0);
}
FLARE_WRAP(void, funlockfile)(FILE* file) noexcept {
  Uncount();
  FLARE_NEXT(funlockfile)(file);
}

// C's own, which glibc does not route through the functions above. Their success is 0 too.
FLARE_WRAP(int, mtx_lock)(mtx_t* lock) { return CountUnlessFailed(FLARE_NEXT(mtx_lock)(lock)); }
FLARE_WRAP(int, mtx_trylock)(mtx_t* lock) {
  return CountUnlessFailed(FLARE_NEXT(mtx_trylock)(lock));
}
FLARE_WRAP(int, mtx_timedlock)(mtx_t* lock, const timespec* time) {
  return CountUnlessFailed(FLARE_NEXT(mtx_timedlock)(lock, time));
}
FLARE_WRAP(int, mtx_unlock)(mtx_t* lock) {
  Uncount();
  return FLARE_NEXT(mtx_unlock)(lock);
}
FLARE_WRAP(void, call_once)(once_flag* once, void (*initialise)()) {
  const Initialising initialising;
  FLARE_NEXT(call_once)(once, initialise);
}

// Under std::call_once.
FLARE_WRAP(int, pthread_once)(pthread_once_t* once, void (*initialise)()) {
  const Initialising initialising;
  return FLARE_NEXT(pthread_once)(once, initialise);
}
// clang-format on

}  // extern "C"

// The guards of local statics. ThreadSanitizer has its own, which cannot be replaced.
#if !FLARE_INTERNAL_TSAN
namespace __cxxabiv1 {
extern "C" {

// clang-format off
FLARE_WRAP(int, __cxa_guard_acquire)(__guard* guard) {
  const int must_initialise = FLARE_NEXT(__cxa_guard_acquire)(guard);
  return CountIf(must_initialise != 0, must_initialise);
}
FLARE_WRAP(void, __cxa_guard_release)(__guard* guard) noexcept {
  Uncount();
  FLARE_NEXT(__cxa_guard_release)(guard);
}
FLARE_WRAP(void, __cxa_guard_abort)(__guard* guard) noexcept {
  Uncount();
  FLARE_NEXT(__cxa_guard_abort)(guard);
}
// clang-format on

}  // extern "C"
}  // namespace __cxxabiv1
#endif

// NOLINTEND(bugprone-macro-parentheses, bugprone-reserved-identifier, readability-*)
