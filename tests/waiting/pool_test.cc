#include "flare/fiber/pool.h"

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "flare/fiber/descriptor.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "flare/rpc/status_code.h"
#include "tests/fiber/fixture.h"
#include "tests/support/eventually.h"
#include "tests/waiting/call.h"
#include "tests/waiting/metrics.h"

namespace flare::fiber {
namespace {

using namespace std::chrono_literals;
using test::Eventually;
using test::kPatience;

struct Item {
  Item(int its_number, std::atomic<int>& count) : number(its_number), alive(count) { ++alive; }
  ~Item() { --alive; }

  const int number;
  std::atomic<int>& alive;
  bool broken = false;
  int users = 0;
};

class Pools : public OnTwoWorkers {
 protected:
  Pool<Item>::Options OfSize(size_t size) {
    return {.name = "items",
            .size = size,
            .make = [this]() -> Expected<std::unique_ptr<Item>> {
              if (down_) return Status(rpc::STATUS_FAIL_TO_CONNECT, "it is down");
              return std::make_unique<Item>(++made_, alive_);
            },
            .is_usable = [](Item& item) { return !item.broken; }};
  }

  static double Metric(const std::string& name) {
    return test::Metric("flare_pool_" + name + "{pool=\"items\"}");
  }
  static bool AwaitWaiting(int callers) {
    return Eventually([&] { return Metric("waiting") == callers; });
  }

  std::atomic<int> made_ = 0;
  std::atomic<int> alive_ = 0;
  std::atomic<bool> down_ = false;
};

TEST_F(Pools, ItemsAreMadeOnDemandReusedAndDestroyedWithThePool) {
  {
    Pool<Item> pool(OfSize(4));
    EXPECT_EQ(made_, 0);
    for (int i = 0; i != 10; ++i) EXPECT_EQ(pool.Acquire().value()->number, 1);
    const auto one = pool.Acquire();
    EXPECT_EQ(pool.Acquire().value()->number, 2);
    EXPECT_EQ(Metric("size"), 4);
    EXPECT_EQ(Metric("idle"), 1);
    EXPECT_EQ(Metric("lent"), 1);
    EXPECT_EQ(Metric("wait_seconds_count"), 12);
  }
  EXPECT_EQ(alive_, 0);
}

TEST_F(Pools, CallersAreServedInOrderEvenWhenItemsBreak) {
  Pool<Item> pool(OfSize(1));
  std::optional held = pool.Acquire();
  std::vector<int> served;
  std::vector<Fiber> callers(8);
  for (int i = 0; i != 8; ++i) {
    callers[i] = Fiber([&, i] {
      auto lease = pool.Acquire().value();
      EXPECT_FALSE(lease->broken);
      served.push_back(i);
      if (i % 3 == 0) lease.Discard();
    });
    ASSERT_TRUE(AwaitWaiting(i + 1));
  }
  held.reset();
  const auto latecomer = pool.Acquire();
  EXPECT_EQ(served, (std::vector{0, 1, 2, 3, 4, 5, 6, 7}));
  for (Fiber& caller : callers) caller.join();
  EXPECT_EQ(Metric("discarded_total"), 3);
}

TEST_F(Pools, AnItemThatBrokeWhileIdleIsReplaced) {
  Pool<Item> pool(OfSize(1));
  pool.Acquire().value()->broken = true;
  EXPECT_EQ(pool.Acquire().value()->number, 2);
  EXPECT_EQ(alive_, 1);
}

TEST_F(Pools, AWaitEndsWithItsCall) {
  Pool<Item> pool(OfSize(1));
  std::optional held = pool.Acquire();
  EXPECT_EQ(pool.Acquire(1ms).error().message(),
            "timed out waiting for the pool items, which has lent 1 of 1");

  test::Call late([&] { EXPECT_EQ(pool.Acquire().error().code(), rpc::STATUS_TIMEOUT); },
                  ReadSteadyClock() + 5ms);
  late.Join();
  EXPECT_TRUE(late.scope().saw_timeout());  // Which the server's limits go by.

  test::Call cancelled([&] { EXPECT_EQ(pool.Acquire().error().code(), rpc::STATUS_CANCELLED); });
  ASSERT_TRUE(AwaitWaiting(1));
  cancelled.scope().Cancel();
  cancelled.Join();
  EXPECT_EQ(Metric("gave_up_total"), 3);
  held.reset();
  EXPECT_EQ(Metric("idle"), 1);
}

TEST_F(Pools, OnlyACancellationAtAboutTheDeadlineIsASignOfAQueue) {
  Pool<Item> pool(OfSize(1));
  const auto held = pool.Acquire();
  for (const auto left : {15ms, 1'000'000ms}) {
    test::Call call(
        [&] {
          internal::CallScope::Current()->Cancel();
          EXPECT_FALSE(pool.Acquire());
        },
        ReadSteadyClock() + left);
    call.Join();
    EXPECT_EQ(call.scope().saw_timeout(), left == 15ms);
  }
}

// The first caller gets the item at 6 ticks, and needs all until its deadline at 10. The second has
// 3 left by then. If the host is too slow for that, ticks get longer.
TEST_F(Pools, ASlowLoanGetsNobodyTurnedAwayWhoHasTimeLeft) {
  for (auto tick = 20ms;; tick *= 2) {
    Pool<Item> pool(OfSize(1));
    std::optional held = pool.Acquire();
    const SteadyTime start = ReadSteadyClock();
    const auto before = [&](int ticks) { return ReadSteadyClock() < start + ticks * tick; };
    const auto line_up = [&](int callers) {
      Eventually([&] { return Metric("waiting") == callers || !before(1); });
    };
    Fiber first([&] {
      const auto lease = pool.Acquire(start + 10 * tick);
      this_fiber::SleepUntil(start + 10 * tick);
    });
    line_up(1);
    bool served = false;
    Fiber second([&] {
      served = pool.Acquire(start + 13 * tick).has_value();
      EXPECT_TRUE(served || !before(13));
    });
    line_up(2);
    Fiber third([&] { EXPECT_TRUE(pool.Acquire()); });
    this_fiber::SleepUntil(start + 6 * tick);
    held.reset();
    for (Fiber* caller : {&first, &second, &third}) caller->join();
    if (served || HasFailure()) break;
  }
}

TEST_F(Pools, ABurstDoesNotMakeAllItemsAtOnce) {
  constexpr int kCallers = 100;
  std::atomic<int> begun = 0;
  Latch go_on(1);
  auto options = OfSize(kCallers);
  options.make = [&, make = options.make] {
    ++begun;
    go_on.wait();
    return make();
  };
  Pool<Item> pool(options);
  std::vector<Pool<Item>::Lease> leases(kCallers);
  std::vector<Fiber> callers(kCallers);
  for (int i = 0; i != kCallers; ++i) callers[i] = Fiber([&, i] { leases[i] = *pool.Acquire(); });
  EXPECT_TRUE(AwaitWaiting(kCallers));
  EXPECT_TRUE(Eventually([&] { return begun >= 16; }));
  EXPECT_EQ(begun, 16);
  go_on.count_down();
  for (Fiber& caller : callers) caller.join();
  EXPECT_EQ(alive_, kCallers);
}

TEST_F(Pools, AnItemThatIsSlowToMakeOutlivesTheCallThatAskedForIt) {
  Latch gave_up(1);
  auto options = OfSize(1);
  options.make = [&, make = options.make] {
    gave_up.wait();
    EXPECT_FALSE(internal::CallScope::Current()->cancelled());
    return make();
  };
  Pool<Item> pool(options);
  test::Call call([&] { EXPECT_FALSE(pool.Acquire()); });
  ASSERT_TRUE(AwaitWaiting(1));
  call.scope().Cancel();
  call.Join();
  gave_up.count_down();
  EXPECT_TRUE(Eventually([&] { return Metric("idle") == 1; }));
}

TEST_F(Pools, CallersShareAFailureToMakeAndThePoolRecovers) {
  Pool<Item> pool(OfSize(2));
  down_ = true;
  const SteadyTime began = ReadSteadyClock();
  OnFibers(200, [&](int) { EXPECT_EQ(pool.Acquire().error().message(), "it is down"); });
  EXPECT_LE(Metric("make_failures_total"), 3 + (ReadSteadyClock() - began) / 50ms);
  down_ = false;
  EXPECT_TRUE(pool.Acquire());
}

TEST_F(Pools, APoolThatCannotGrowServesWithWhatItHas) {
  Pool<Item> pool(OfSize(2));
  std::optional held = pool.Acquire();
  down_ = true;
  Fiber caller([&] { EXPECT_EQ(pool.Acquire().value()->number, 1); });
  EXPECT_TRUE(Eventually([&] { return Metric("make_failures_total") >= 1; }));
  EXPECT_TRUE(pool.Acquire(1ms).error().message().ends_with("cannot make more: it is down"));
  held.reset();
  caller.join();
}

TEST_F(Pools, AnExceptionFromMakeFailsTheCallerAndNotTheProcess) {
  auto options = OfSize(1);
  options.make = []() -> std::unique_ptr<Item> { throw std::runtime_error("no route"); };
  EXPECT_EQ(Pool<Item>(options).Acquire().error().code(), rpc::STATUS_FAILED);
}

TEST_F(Pools, AnItemIsNotLentWhileItIsMended) {
  Pool<Item> pool(OfSize(1));
  Latch mended(1);
  pool.Acquire()->Mend([&](Item&) { return mended.wait_for(kPatience); });
  EXPECT_FALSE(pool.Acquire(5ms));
  mended.count_down();
  EXPECT_EQ(pool.Acquire().value()->number, 1);
  pool.Acquire()->Mend([](Item&) { return false; });
  EXPECT_EQ(pool.Acquire().value()->number, 2);
}

TEST_F(Pools, ItsEndCancelsItsOwnWorkAndLeasesMayOutliveIt) {
  Pool<Item>::Lease survivor;
  int code = 0;
  {
    Pool<Item> pool(OfSize(2));
    survivor = *pool.Acquire();
    pool.Acquire()->Mend([&](Item&) { return (code = Poll({}).code()) == 0; });
  }
  EXPECT_EQ(code, rpc::STATUS_CANCELLED);
  EXPECT_EQ(alive_, 1);
  survivor = {};
  EXPECT_EQ(alive_, 0);
}

TEST_F(Pools, NoItemIsSharedLostOrExtraWhenTimeoutsAndBreaksCollide) {
  constexpr int kSize = 3;
  Pool<Item> pool(OfSize(kSize));
  OnFibersAndThreads(12, [&](int seed) {
    Jitter jitter(seed);
    for (int i = 0; i != 300; ++i) {
      auto lease = jitter.OneIn(2) ? pool.Acquire(jitter.Next()) : pool.Acquire();
      if (!lease) continue;
      EXPECT_EQ(++(*lease)->users, 1);
      EXPECT_LE(alive_, kSize);
      this_fiber::Yield();
      --(*lease)->users;
      (*lease)->broken = jitter.OneIn(10);
      if (jitter.OneIn(10)) lease->Discard();
      if (jitter.OneIn(10)) lease->Mend([](Item& item) { return item.number % 2 == 0; });
    }
  });
  std::vector<Pool<Item>::Lease> all(kSize);
  for (auto& lease : all) lease = *pool.Acquire(kPatience);
  EXPECT_EQ(alive_, kSize);
}

}  // namespace
}  // namespace flare::fiber
