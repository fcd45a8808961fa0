// Starting, joining and sleeping; Async and futures; timers.

#include "flare/fiber/fiber.h"

#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>

#include "flare/fiber/async.h"
#include "flare/fiber/future.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "flare/fiber/timer.h"
#include "tests/fiber/fixture.h"

namespace flare::fiber {
namespace {

using namespace std::chrono_literals;
using std::chrono::system_clock;

using Fibers = OnTwoWorkers;

TEST_F(Fibers, RunWithTheirArguments) {
  int sum = 0;
  Fiber([](std::unique_ptr<int> n, int& out) { out = *n + 1; }, std::make_unique<int>(2),
        std::ref(sum))
      .join();
  EXPECT_EQ(sum, 3);
}

TEST_F(Fibers, HaveDestroyedTheirCallableWhenJoined) {
  bool destroyed = false;
  const auto slowly = [](bool* flag) {
    this_fiber::Yield();
    *flag = true;
  };
  Fiber([owned = std::unique_ptr<bool, decltype(slowly)>(&destroyed, slowly)] {}).join();
  EXPECT_TRUE(destroyed);
}

TEST_F(Fibers, RunOnWhenDetached) {
  Latch go(1);
  Latch done(1);
  Fiber fiber([&] {
    go.wait();
    done.count_down();
  });
  fiber.detach();
  EXPECT_FALSE(fiber.joinable());
  EXPECT_FALSE(done.try_wait());
  go.count_down();
  done.wait();
}

TEST_F(Fibers, StayJoinableAfterATimedJoinFails) {
  Latch go(1);
  Fiber fiber([&] { go.wait(); });
  EXPECT_FALSE(fiber.try_join_for(1ms));
  EXPECT_TRUE(fiber.joinable());
  go.count_down();
  EXPECT_TRUE(fiber.try_join_until(system_clock::time_point::max()));
  EXPECT_FALSE(fiber.joinable());
}

TEST_F(Fibers, HaveDistinctIdsThatOutlastAWait) {
  std::set<Fiber::Id> ids = {Fiber().get_id(), this_fiber::GetId()};
  for (int i = 0; i < 10; ++i) {
    Fiber::Id seen = 0;
    Fiber fiber([&] {
      this_fiber::Yield();
      seen = this_fiber::GetId();
    });
    const Fiber::Id id = fiber.get_id();
    fiber.join();
    EXPECT_EQ(seen, id);
    ids.insert(id);
  }
  EXPECT_EQ(ids.size(), 12U);
}

int CountLeaves(int depth) {
  if (depth == 0) return 1;
  int left = 0;
  Fiber child([&] { left = CountLeaves(depth - 1); });
  const int right = CountLeaves(depth - 1);
  child.join();
  return left + right;
}

TEST_F(Fibers, StartAndJoinOthers) { EXPECT_EQ(CountLeaves(8), 256); }

TEST_F(Fibers, NeverWakeEarlyFromSleep) {
  OnFibersAndThreads(4, [](int) {
    const SteadyTime start = ReadSteadyClock();
    this_fiber::SleepFor(2ms);
    EXPECT_GE(ReadSteadyClock() - start, 2ms);
    this_fiber::SleepUntil(start + 4ms);
    EXPECT_GE(ReadSteadyClock() - start, 4ms);
  });
}

TEST_F(Fibers, DoNotSleepUntilThePast) {
  std::atomic<int> woke = 0;
  OnFibersAndThreads(2, [&](int) {
    this_fiber::SleepFor(std::chrono::hours::min());
    this_fiber::SleepUntil(SteadyTime::min());
    this_fiber::SleepUntil(system_clock::time_point::min());
    ++woke;
  });
  EXPECT_EQ(woke, 2);
}

TEST(Deadline, SaturatesInsteadOfOverflowing) {
  using Hours = std::chrono::time_point<std::chrono::steady_clock, std::chrono::hours>;
  EXPECT_EQ(internal::ToDeadline(Hours::max()), internal::kNever);
  EXPECT_EQ(internal::ToDeadline(system_clock::time_point::max()), internal::kNever);
  const SteadyTime past = internal::ToDeadline(Hours::min());
  EXPECT_LE(past, ReadSteadyClock());
}

TEST(FiberDeathTest, MisuseIsNamed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(Fiber().join(), "the Fiber is empty");
  EXPECT_DEATH(
      {
        const TestScheduler scheduler(1);
        const Fiber forgotten([] {});
      },
      "join or detach it first");
}

using Futures = OnTwoWorkers;

TEST_F(Futures, AsyncGivesWhatItsFunctionReturnsOrThrows) {
  OnFibersAndThreads(2, [](int) {
    EXPECT_EQ(BlockingGet(Async([](auto n) { return *n; }, std::make_unique<int>(4))), 4);
    EXPECT_EQ(BlockingGet(Async([] { return Async([] { return 5; }); })), 5);
    EXPECT_THROW(BlockingGet(Async([] { throw std::range_error("no"); })), std::range_error);
  });
}

TEST_F(Futures, JoinWithWhenAll) {
  const auto [n, text] =
      BlockingGet(WhenAll(Async([] { return 1; }), Async([] { return std::string("two"); })));
  EXPECT_EQ(n, 1);
  EXPECT_EQ(text, "two");
}

TEST_F(Futures, ABrokenPromiseWakesTheWaiter) {
  Promise<int> promise;
  Future<int> future = promise.GetFuture();
  Fiber dropper([dropped = std::move(promise)] { this_fiber::Yield(); });
  EXPECT_THROW(BlockingGet(&future), BrokenPromise);
  dropper.join();
}

TEST_F(Futures, CanBeAwaitedAgainAfterATimeout) {
  Promise<int> promise;
  Future<int> future = promise.GetFuture();
  EXPECT_EQ(BlockingTryGet(&future, 1ms), std::nullopt);
  promise.SetValue(1);
  EXPECT_EQ(BlockingTryGet(&future, 0ms), 1);
  EXPECT_FALSE(future.valid());

  Promise<> never;
  EXPECT_FALSE(BlockingTryGet(never.GetFuture(), system_clock::now() + 1ms));
}

TEST_F(Futures, LoseNoValueThatRacesWithATimeout) {
  OnFibersAndThreads(4, [](int seed) {
    Jitter jitter(seed);
    for (int i = 0; i < 500; ++i) {
      Future<int> future = Async([i, delay = jitter.Next()] {
        this_fiber::SleepFor(delay);
        return i;
      });
      std::optional<int> value;
      while (!value) value = BlockingTryGet(&future, jitter.Next());
      ASSERT_EQ(value, i);
    }
  });
}

using Timers = OnTwoWorkers;

TEST_F(Timers, RunOnAFiberAndNotEarly) {
  const SteadyTime due = ReadSteadyClock() + 2ms;
  Promise<TimerId> ran;
  Future<TimerId> ran_as = ran.GetFuture();
  const TimerId id = SetTimer(due, [&](TimerId self) {
    EXPECT_GE(ReadSteadyClock(), due);
    EXPECT_NE(internal::CurrentFiber(), nullptr);
    ran.SetValue(self);
  });
  EXPECT_EQ(BlockingGet(&ran_as), id);
  EXPECT_FALSE(KillTimerAndWait(id));
}

TEST_F(Timers, ReleaseTheirCallbackWhenKilled) {
  const auto held = std::make_shared<int>();
  const TimerId id = SetTimer(std::chrono::hours::max(), [held] { FAIL(); });
  EXPECT_TRUE(KillTimer(id));
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_FALSE(KillTimer(id));
  EXPECT_FALSE(KillTimer(0));
}

TEST_F(Timers, RepeatWithoutOverlapUntilTheyKillThemselves) {
  int runs = 0;
  std::atomic<bool> running = false;
  Latch killed(1);
  const TimerId id = SetTimer(100us, [&](TimerId self) {
    EXPECT_FALSE(running.exchange(true));
    this_fiber::SleepFor(500us);
    running = false;
    if (++runs < 5) return;
    EXPECT_TRUE(KillTimerAndWait(self));
    killed.count_down();
  });
  killed.wait();
  EXPECT_FALSE(KillTimerAndWait(id));
  EXPECT_EQ(runs, 5);
}

TEST_F(Timers, OnlyKillTimerAndWaitOutwaitsARun) {
  Latch begun(1);
  Latch may_end(1);
  const TimerId id = SetTimer(SteadyTime::min(), 1us, [&] {
    begun.count_down();
    may_end.wait();
  });
  begun.wait();
  EXPECT_TRUE(KillTimer(id));
  Fiber waiter([id] { KillTimerAndWait(id); });
  ASSERT_FALSE(waiter.try_join_for(2ms));
  may_end.count_down();
  waiter.join();
}

TEST_F(Timers, EitherRunOrAreKilledWhenTheTwoRace) {
  OnFibersAndThreads(4, [](int seed) {
    Jitter jitter(seed);
    for (int i = 0; i < 500; ++i) {
      bool ran = false;
      const TimerId id = SetTimer(ReadSteadyClock() + jitter.Next(), [&] { ran = true; });
      this_fiber::SleepFor(jitter.Next());
      const bool killed = KillTimerAndWait(id);
      ASSERT_NE(killed, ran);
    }
  });
}

}  // namespace
}  // namespace flare::fiber
