// When threads are added, and when they are not.
#include <gtest/gtest.h>
#include <sched.h>

#include <atomic>

#include "flare/fiber/blocking_region.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/this_fiber.h"
#include "tests/fiber/with_spares.h"
#include "tests/support/no_more_threads.h"

namespace flare::internal {
namespace {

using namespace std::chrono_literals;
using test::Eventually;
using test::NoMoreThreads;
using SpareWorkers = WithSpares;

TEST_F(SpareWorkers, ComeForLongBlocksAndRetireAfterwards) {
  Start(2, 64);
  Spawn(30, [this] { gate_.Pass(); });
  ASSERT_TRUE(gate_.AwaitArrivals(30));
  EXPECT_GE(counters().spare_workers, 28);
  EXPECT_GE(threads_, 30);
  Finish();
  EXPECT_TRUE(Eventually([&] { return counters().spare_workers == 0; }));
  // Two stay parked, and the steward counts too if it has had to step in.
  EXPECT_TRUE(Eventually([&] { return threads_ <= 2 + 2 + 1; }));
}

TEST_F(SpareWorkers, ComeForManyShortBlocks) {
  Start(1, 64);
  std::atomic<bool> stop{false};
  Spawn(100, [&] {
    for (; !stop; this_fiber::Yield()) std::this_thread::sleep_for(10us);
  });
  EXPECT_TRUE(Eventually([&] { return counters().spare_workers >= 6; }));
  stop = true;
  Finish();
}

TEST_F(SpareWorkers, NeverExceedTheirLimit) {
  Start(2, 3);
  // Three kinds of work, as no one kind is given every thread.
  Spawn(10, [this] { gate_.Pass(); });
  Spawn(10, [this] { gate_.Pass(); });
  Spawn(10, [this] { gate_.Pass(); });
  ASSERT_TRUE(gate_.AwaitArrivals(5));
  AwaitLooks(3);
  EXPECT_EQ(counters().threads_started, 5);
  EXPECT_EQ(gate_.arrivals(), 5);
}

TEST_F(SpareWorkers, AreFewForOneKindOfComputation) {
  Start(1, 256);
  std::atomic<bool> stop{false};
  std::atomic<int> computing{0};
  Spawn(100, [&] {
    for (++computing; !stop.load(std::memory_order_relaxed);) {
    }
  });
  EXPECT_TRUE(Eventually([&] { return computing >= 5; }));
  AwaitLooks(20);
  // A new thread or stack may sleep in the kernel for a moment, which rightly allows a few more.
  EXPECT_LT(computing, 25);
  stop = true;
  Finish();
}

TEST_F(SpareWorkers, FollowTheUsableCpus) {
  static std::atomic<double> cpus;
  cpus = 4;
  options_.read_usable_cpus = [] { return cpus.load(); };
  options_.workers_follow_cpus = true;
  Start(4, 8);
  cpus = 1.5;
  EXPECT_TRUE(Eventually([&] { return counters().workers == 2 && counters().spare_workers == 0; }));
  EXPECT_EQ(scheduler_->usable_cpus(), 1.5);
  cpus = 6;
  EXPECT_TRUE(Eventually([&] { return counters().workers == 6 && threads_ >= 6; }));
}

TEST_F(SpareWorkers, ThatCannotBeCreatedAreDoneWithoutAndTriedAgain) {
  Start(2, 64);
  const uint64_t at_first = counters().threads_started;
  {
    const NoMoreThreads limit;
    Spawn(20, [this] { gate_.Pass(); });
    EXPECT_TRUE(Eventually([&] { return limit.refusals() > 0; }));
    Fiber([] {}).join();
    EXPECT_EQ(counters().threads_started, at_first);
  }
  EXPECT_TRUE(gate_.AwaitArrivals(20));
}

// The region never sleeps, so only its word can have brought the threads.
TEST_F(SpareWorkers, ComeForABlockingRegionWithoutProof) {
  Start(1, 16);
  std::atomic<int> inside{0};
  Spawn(5, [&] {
    const fiber::BlockingRegion region;
    const fiber::BlockingRegion nested;
    for (++inside; inside < 5;) sched_yield();
  });
  EXPECT_TRUE(Eventually([&] { return inside == 5; }));
  inside = 5;
  Finish();
}

// As when it is preempted after it has fed the watchdog, and before its stint shows.
TEST_F(SpareWorkers, TheMonitorGoesOnLookingAtAWorkerThatIsNeitherIdleNorInAStint) {
  struct Pause final : Task {
    void Run() override { gate->Pass(); }
    test::Gate* gate = nullptr;
  };
  static Pause pause;
  pause.gate = &gate_;
  Start(1, 8);
  Post(&pause);
  ASSERT_TRUE(gate_.AwaitArrivals(1));
  scheduler_->group(0).watchdog().Bark();
  AwaitLooks(5);
}

TEST_F(SpareWorkers, AnIdleSchedulerLeavesTheMonitorAsleep) {
  Start(2, 8);
  Fiber([] { std::this_thread::sleep_for(2ms); }).join();
  EXPECT_TRUE(Eventually([&] {
    const uint64_t before = counters().monitor_looks + counters().sleeps;
    std::this_thread::sleep_for(100ms);
    return counters().monitor_looks + counters().sleeps == before;
  }));
}

}  // namespace
}  // namespace flare::internal
