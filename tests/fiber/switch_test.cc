// What must survive a switch, above all one after which the fiber is on another thread.

#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "flare/base/internal/thread_local.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/fiber_local.h"
#include "flare/fiber/internal/context/waiter.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/this_fiber.h"
#include "tests/fiber/fixture.h"

namespace flare::fiber {
namespace {

using internal::Waiter;

// Not pthread_self, which is declared const, so that a compiler may reuse its result.
int64_t ThreadId() { return syscall(SYS_gettid); }

// Leaves this thread to a fiber that keeps it until the caller has been resumed elsewhere.
void MoveToAnotherThread() {
  for (const int64_t origin = ThreadId(); ThreadId() == origin;) {
    const auto resumed = std::make_shared<std::atomic<bool>>(false);
    Fiber([resumed, origin] {
      while (ThreadId() == origin && !*resumed) std::this_thread::yield();
    }).detach();
    this_fiber::Yield();
    *resumed = true;
  }
}

constexpr int kMoves = 10;

using ChangeOfThread = OnTwoWorkers;

FLARE_INTERNAL_OPAQUE int64_t ThreadIdFromThreadLocal() {
  internal::NotPure();
  thread_local const int64_t id = ThreadId();
  return id;
}

TEST_F(ChangeOfThread, AnOpaqueFunctionReadsTheNewThreadsThreadLocal) {
  Fiber([] {
    for (int i = 0; i < kMoves; ++i) {
      const int64_t before = ThreadIdFromThreadLocal();
      MoveToAnotherThread();
      EXPECT_NE(ThreadIdFromThreadLocal(), before);
      EXPECT_EQ(ThreadIdFromThreadLocal(), ThreadId());
    }
  }).join();
}

TEST_F(ChangeOfThread, ErrnoIsTheNewThreads) {
  Fiber([] {
    for (int i = 0; i < kMoves; ++i) {
      errno = 0;
      MoveToAnotherThread();
      const int error = close(-1) == 0 ? 0 : errno;
      EXPECT_EQ(error, EBADF);
    }
  }).join();
}

TEST_F(OnOneWorker, AWaitLeavesErrnoAsItWas) {
  Latch all_set(4);
  OnFibers(4, [&](int index) {
    errno = EPERM + index;
    all_set.arrive_and_wait();
    this_fiber::Yield();
    const int error = errno;
    EXPECT_EQ(error, EPERM + index);
  });
}

TEST_F(ChangeOfThread, KeepsTheFibersIdAndLocals) {
  Fiber([] {
    const FiberLocal<int> local;
    const int* const address = local.Get();
    const Fiber::Id id = this_fiber::GetId();
    for (int i = 0; i < kMoves; ++i) {
      MoveToAnotherThread();
      EXPECT_EQ(local.Get(), address);
      EXPECT_EQ(this_fiber::GetId(), id);
    }
  }).join();
}

TEST_F(ChangeOfThread, KeepsAMutexLockedAndLetsItBeUnlocked) {
  Mutex mutex;
  Fiber([&] {
    const std::lock_guard lock(mutex);
    MoveToAnotherThread();
    EXPECT_FALSE(mutex.try_lock());
  }).join();
  EXPECT_TRUE(std::unique_lock(mutex, std::try_to_lock));
}

// Throws `value`, calls `wait` inside the handler, and returns what a rethrow then gives.
int RethrownAfter(int value, const Function<void()>& wait) {
  try {
    try {
      throw value;
    } catch (int) {
      wait();
      throw;
    }
  } catch (int rethrown) {
    return rethrown;
  }
}

// Calls `wait` from a destructor while an exception is in flight.
void DuringUnwinding(const Function<void()>& wait) {
  struct Unwound {
    ~Unwound() {
      wait();
      EXPECT_EQ(std::uncaught_exceptions(), 1);
    }
    const Function<void()>& wait;
  };
  try {
    const Unwound unwound{wait};
    throw 0;
  } catch (int) {
    EXPECT_EQ(std::uncaught_exceptions(), 0);
  }
}

TEST_F(ChangeOfThread, KeepsExceptionsThatAreCaughtOrInFlight) {
  Fiber([] {
    for (int i = 0; i < kMoves; ++i) {
      EXPECT_EQ(RethrownAfter(i, MoveToAnotherThread), i);
      DuringUnwinding(MoveToAnotherThread);
    }
  }).join();
}

TEST_F(OnOneWorker, FibersThatWaitInsideCatchRethrowTheirOwnExceptions) {
  Latch all_caught(4);
  OnFibers(4, [&](int index) {
    EXPECT_EQ(std::current_exception(), nullptr);
    EXPECT_EQ(RethrownAfter(index, [&] { all_caught.arrive_and_wait(); }), index);
  });
}

TEST_F(OnOneWorker, FibersThatWaitWhileUnwindingCountOnlyTheirOwnExceptions) {
  Latch all_unwinding(4);
  OnFibers(4, [&](int) {
    EXPECT_EQ(std::uncaught_exceptions(), 0);
    DuringUnwinding([&] { all_unwinding.arrive_and_wait(); });
  });
}

// With a std::mutex, the second fiber would block the only thread, which the holder needs.
TEST_F(OnOneWorker, AMutexHeldAcrossAWaitLeavesTheThreadFree) {
  Mutex mutex;
  Latch all_started(4);
  int holders = 0;
  OnFibers(4, [&](int) {
    all_started.count_down();
    const std::lock_guard lock(mutex);
    EXPECT_EQ(++holders, 1);
    all_started.wait();
    --holders;
  });
}

// A thread wakes each Waiter the moment that it appears, while its owner is on the way to sleep.
// A fiber resumed twice, or on a stack that is still in use, would miscount or crash.
void RaceWakesWithSuspension(bool with_timeouts) {
  constexpr int kRounds = 5000;
  std::atomic<Waiter*> offered = nullptr;
  int wakes = 0;
  Fiber sleeper([&] {
    Jitter jitter(1);
    for (int round = 1; round <= kRounds; ++round) {
      Waiter waiter;
      offered = &waiter;
      offered.notify_one();
      for (auto spins = jitter.Next().count() % 256; spins > 0; --spins) internal::NotPure();
      if (!with_timeouts || !waiter.WaitUntil(ReadSteadyClock() + jitter.Next())) waiter.Wait();
      EXPECT_EQ(wakes, round);
    }
  });
  while (wakes < kRounds) {
    for (int spins = 0; spins < 10'000 && !offered; ++spins) internal::NotPure();
    offered.wait(nullptr);
    ++wakes;
    offered.exchange(nullptr)->Wake();
  }
  sleeper.join();
}

TEST_F(OnTwoWorkers, AWakeThatRacesWithSuspensionResumesOnce) { RaceWakesWithSuspension(false); }

TEST_F(OnTwoWorkers, AWakeThatRacesWithATimeoutResumesOnce) { RaceWakesWithSuspension(true); }

}  // namespace
}  // namespace flare::fiber
