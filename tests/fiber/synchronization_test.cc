#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "flare/fiber/condition_variable.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/semaphore.h"
#include "flare/fiber/shared_mutex.h"
#include "flare/fiber/this_fiber.h"
#include "tests/fiber/fixture.h"

namespace flare::fiber {
namespace {

using namespace std::chrono_literals;

constexpr int kRounds = 1000;

// Has another fiber `signal` an object, which is destroyed the moment that `await` returns. A late
// access by the signaller is for the sanitizers to find.
void DestroyRightAfterWaiting(auto make, auto signal, auto await) {
  OnFibersAndThreads(2, [&](int) {
    for (int i = 0; i < kRounds; ++i) {
      auto object = make();
      Fiber signaller([&signal, raw = object.get()] { signal(*raw); });
      await(*object, /*poll=*/i % 2 == 0);
      object.reset();
      signaller.join();
    }
  });
}

template <class Lock>
class ExclusiveLock : public OnTwoWorkers {};
using ExclusiveLocks = testing::Types<Mutex, SharedMutex>;
TYPED_TEST_SUITE(ExclusiveLock, ExclusiveLocks);

TYPED_TEST(ExclusiveLock, ExcludesFibersAndThreadsWhileSomeTimeOut) {
  TypeParam mutex;
  int count = 0;
  OnFibersAndThreads(8, [&](int seed) {
    Jitter jitter(seed);
    for (int i = 0; i < kRounds; ++i) {
      if (jitter.OneIn(2)) {
        mutex.lock();
      } else {
        while (!mutex.try_lock_for(jitter.Next())) this_fiber::Yield();
      }
      const int before = count;
      if (jitter.OneIn(16)) this_fiber::SleepFor(jitter.Next());
      count = before + 1;
      mutex.unlock();
    }
  });
  EXPECT_EQ(count, 8 * kRounds);
}

TYPED_TEST(ExclusiveLock, TimesOutWhileHeldAndIsFreeAfterwards) {
  TypeParam mutex;
  mutex.lock();
  OnFibersAndThreads(2, [&](int) {
    EXPECT_FALSE(mutex.try_lock());
    const SteadyTime start = ReadSteadyClock();
    EXPECT_FALSE(mutex.try_lock_for(2ms));
    EXPECT_GE(ReadSteadyClock() - start, 2ms);
    EXPECT_FALSE(mutex.try_lock_until(std::chrono::system_clock::now()));
  });
  mutex.unlock();
  EXPECT_TRUE(std::unique_lock(mutex, std::try_to_lock));
}

TYPED_TEST(ExclusiveLock, IsTakenFromAHolderThatRelocksAtOnce) {
  TypeParam mutex;
  std::atomic<bool> served{false};
  Fiber([&] {
    std::unique_lock lock(mutex);
    Fiber victim([&] {
      const std::unique_lock victims_lock(mutex, std::chrono::hours::max());
      served = victims_lock.owns_lock();
    });
    while (!served) {
      this_fiber::SleepFor(100us);
      lock.unlock();
      lock.lock();
    }
    victim.join();
  }).join();
  EXPECT_TRUE(served);
}

TYPED_TEST(ExclusiveLock, MayBeDestroyedByItsNextHolder) {
  DestroyRightAfterWaiting(
      [] {
        auto mutex = std::make_unique<TypeParam>();
        mutex->lock();
        return mutex;
      },
      [](TypeParam& mutex) { mutex.unlock(); },
      [](TypeParam& mutex, bool poll) {
        if (!poll) mutex.lock();
        while (poll && !mutex.try_lock_for(0s)) this_fiber::Yield();
        mutex.unlock();
      });
}

using SharedMutexTest = OnTwoWorkers;

// Returns once a writer has queued for `mutex`, which a reader holds.
void AwaitQueuedWriter(SharedMutex& mutex) {
  while (std::shared_lock(mutex, std::try_to_lock)) this_fiber::Yield();
}

TEST_F(SharedMutexTest, AdmitsReadersTogether) {
  SharedMutex mutex;
  Latch all_inside(4);
  OnFibersAndThreads(4, [&](int) {
    const std::shared_lock lock(mutex);
    all_inside.arrive_and_wait();
    EXPECT_FALSE(mutex.try_lock());
  });
}

TEST_F(SharedMutexTest, MakesNewReadersWaitBehindAWriter) {
  SharedMutex mutex;
  bool written = false;
  mutex.lock_shared();
  Fiber writer([&] {
    const std::unique_lock lock(mutex);
    written = true;
  });
  AwaitQueuedWriter(mutex);
  Fiber reader([&] {
    const std::shared_lock lock(mutex);
    EXPECT_TRUE(written);
  });
  EXPECT_FALSE(mutex.try_lock_shared_for(1ms));
  mutex.unlock_shared();
  writer.join();
  reader.join();
}

TEST_F(OnOneWorker, SharedMutexAdmitsTheReadersBehindAWriterThatGivesUp) {
  SharedMutex mutex;
  const std::shared_lock lock(mutex);
  Fiber([&] {
    Fiber reader([&] { const std::shared_lock second(mutex); });
    EXPECT_FALSE(mutex.try_lock_for(5ms));
    reader.join();
  }).join();
}

TEST_F(SharedMutexTest, NeverShowsAReaderHalfAWrite) {
  SharedMutex mutex;
  int left = 0;
  int right = 0;
  OnFibersAndThreads(8, [&](int seed) {
    Jitter jitter(seed);
    for (int i = 0; i < kRounds; ++i) {
      if (jitter.OneIn(4)) {
        const std::unique_lock lock(mutex, jitter.Next());
        if (!lock) continue;
        ++left;
        this_fiber::Yield();
        ++right;
      } else if (const std::shared_lock lock(mutex, jitter.Next()); lock) {
        const int seen = left;
        this_fiber::Yield();
        ASSERT_EQ(seen, right);
      }
    }
  });
  EXPECT_TRUE(std::unique_lock(mutex, std::try_to_lock));
}

using ConditionVariableTest = OnTwoWorkers;

TEST_F(ConditionVariableTest, PassesATurnRoundFibersAndThreads) {
  constexpr int kPlayers = 4;
  Mutex mutex;
  ConditionVariable changed;
  int turn = 0;
  OnFibersAndThreads(kPlayers, [&](int player) {
    for (int i = 0; i < kRounds / kPlayers; ++i) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return turn % kPlayers == player; });
      ++turn;
      changed.notify_all();
    }
  });
  EXPECT_EQ(turn, kRounds);
}

TEST_F(ConditionVariableTest, TimesOutHoldingTheLock) {
  Mutex mutex;
  ConditionVariable changed;
  changed.notify_one();  // Not remembered.
  OnFibersAndThreads(2, [&](int) {
    std::unique_lock lock(mutex);
    EXPECT_EQ(changed.wait_for(lock, 1ms), std::cv_status::timeout);
    EXPECT_FALSE(changed.wait_for(lock, 1ms, [] { return false; }));
    EXPECT_TRUE(changed.wait_until(lock, SteadyTime(), [] { return true; }));
    EXPECT_FALSE(mutex.try_lock());
  });
}

TEST_F(ConditionVariableTest, NotifyOneWakesTheLongestWaiterOnly) {
  Mutex mutex;
  ConditionVariable changed;
  std::vector<Fiber> waiters;
  for (int i = 0; i < 3; ++i) {
    Latch has_lock(1);
    waiters.emplace_back([&] {
      std::unique_lock lock(mutex);
      has_lock.count_down();
      changed.wait(lock);
    });
    has_lock.wait();
  }
  mutex.lock();  // Free only once the last of them is waiting.
  mutex.unlock();
  for (Fiber& waiter : waiters) {
    ASSERT_FALSE(waiter.try_join_for(1ms));
    changed.notify_one();
    waiter.join();
  }
}

TEST_F(ConditionVariableTest, MayBeDestroyedOnceItsWaitersAreNotified) {
  Jitter jitter(1);
  for (int i = 0; i < kRounds; ++i) {
    Mutex mutex;
    auto changed = std::make_unique<ConditionVariable>();
    Fiber waiter([&, timeout = jitter.Next()] {
      std::unique_lock lock(mutex);
      if (changed) changed->wait_for(lock, timeout);
    });
    this_fiber::SleepFor(jitter.Next());
    {
      const std::unique_lock lock(mutex);
      changed->notify_all();
      changed.reset();
    }
    waiter.join();
  }
}

using LatchTest = OnTwoWorkers;

TEST_F(LatchTest, OpensOnlyAtZero) {
  EXPECT_TRUE(Latch(0).try_wait());
  Latch latch(3);
  latch.count_down(2);
  OnFibersAndThreads(2, [&](int) { EXPECT_FALSE(latch.wait_for(1ms)); });
  latch.count_down();
  EXPECT_TRUE(latch.try_wait());
  EXPECT_TRUE(latch.wait_until(SteadyTime()));
}

TEST_F(LatchTest, ShowsEveryWaiterWhatEveryArriverWrote) {
  std::string arrived(8, '-');
  Latch latch(8);
  OnFibersAndThreads(8, [&](int index) {
    arrived[index] = 'x';
    latch.arrive_and_wait();
    EXPECT_EQ(arrived, "xxxxxxxx");
  });
}

TEST_F(LatchTest, MayBeDestroyedByItsWaiter) {
  DestroyRightAfterWaiting([] { return std::make_unique<Latch>(1); },
                           [](Latch& latch) { latch.count_down(); },
                           [](Latch& latch, bool poll) {
                             if (!poll) latch.wait();
                             while (poll && !latch.wait_for(0s)) this_fiber::Yield();
                           });
}

using SemaphoreTest = OnTwoWorkers;

TEST_F(SemaphoreTest, NeitherLosesNorInventsPermitsWhileWaitersTimeOut) {
  constexpr int kPermits = 3;
  CountingSemaphore semaphore(kPermits);
  std::atomic<int> inside = 0;
  OnFibersAndThreads(8, [&](int seed) {
    Jitter jitter(seed);
    for (int i = 0; i < kRounds; ++i) {
      if (jitter.OneIn(2)) {
        semaphore.acquire();
      } else if (!semaphore.try_acquire_for(jitter.Next())) {
        continue;
      }
      EXPECT_LE(++inside, kPermits);
      this_fiber::SleepFor(jitter.Next());
      --inside;
      semaphore.release();
    }
  });
  int left = 0;
  while (semaphore.try_acquire()) ++left;
  EXPECT_EQ(left, kPermits);
}

TEST_F(SemaphoreTest, OneReleaseServesManyAndKeepsTheRest) {
  CountingSemaphore semaphore(0);
  Fiber waiters([&] { OnFibers(4, [&](int) { semaphore.acquire(); }); });
  ASSERT_FALSE(waiters.try_join_for(2ms));
  semaphore.release(5);
  waiters.join();
  EXPECT_TRUE(semaphore.try_acquire());
  EXPECT_FALSE(semaphore.try_acquire());
}

TEST_F(SemaphoreTest, MayBeDestroyedByItsWaiter) {
  DestroyRightAfterWaiting([] { return std::make_unique<CountingSemaphore>(0); },
                           [](CountingSemaphore& semaphore) { semaphore.release(); },
                           [](CountingSemaphore& semaphore, bool poll) {
                             if (!poll) semaphore.acquire();
                             while (poll && !semaphore.try_acquire_for(0s)) this_fiber::Yield();
                           });
}

TEST(SynchronizationDeathTest, MisuseIsNamed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(Mutex().unlock(), "the Mutex is not locked");
  EXPECT_DEATH(SharedMutex().unlock_shared(), "not locked in that mode");
  EXPECT_DEATH(Latch(1).count_down(2), "a Latch at 1 cannot be counted down by 2");
  EXPECT_DEATH(CountingSemaphore(1).release(CountingSemaphore::max()), "overflowed");
}

}  // namespace
}  // namespace flare::fiber
