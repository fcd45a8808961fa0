// When threads are added, and when they are not.
#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>

#include "flare/base/internal/system_calls.h"
#include "flare/fiber/blocking_region.h"
#include "flare/fiber/internal/monitor/load_meter.h"
#include "flare/fiber/internal/monitor/sleep_tally.h"
#include "flare/fiber/internal/monitor/spare_policy.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/this_fiber.h"
#include "tests/fiber/fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"

namespace flare::internal {
namespace {

using namespace std::chrono_literals;
using test::Eventually;
using test::Gate;

class SpareWorkers : public testing::Test {
 protected:
  void Start(int workers, int spares) {
    Placement placement;
    placement.groups.emplace_back().workers = workers;
    placement.usable_cpus = workers;
    SchedulerOptions options;
    options.max_spare_workers = spares;
    options.on_worker_start = [this] { ++threads_; };
    options.on_worker_exit = [this] { --threads_; };
    scheduler_.emplace(placement, options);
  }

  template <class F>
  void Spawn(int count, F body) {
    for (int i = 0; i < count; ++i) fibers_.emplace_back(body);
  }

  void Finish() {
    gate_.Open();
    for (Fiber& fiber : std::exchange(fibers_, {})) fiber.join();
  }
  void TearDown() override { Finish(); }

  Scheduler::Counters counters() const { return Scheduler::Get().ReadCounters(); }

  std::atomic<int> threads_{0};
  Gate gate_;
  std::optional<Scheduler> scheduler_;
  std::vector<Fiber> fibers_;
};

TEST_F(SpareWorkers, ComeForLongBlocksAndRetireAfterwards) {
  Start(2, 64);
  Spawn(30, [this] { gate_.Pass(); });
  ASSERT_TRUE(gate_.AwaitArrivals(30));
  EXPECT_GE(counters().spare_workers, 28);
  EXPECT_GE(threads_, 30);
  Finish();
  EXPECT_TRUE(Eventually([&] { return threads_ == 2; }));
  EXPECT_EQ(counters().spare_workers, 0);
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

// The calls are far apart, so the monitor has no other cause to look.
TEST_F(SpareWorkers, StandByForABurstWhileCallsBlockAsARule) {
  Start(1, 64);
  std::atomic<bool> stop{false};
  Spawn(1, [&] {
    for (; !stop; this_fiber::SleepFor(2ms)) std::this_thread::sleep_for(30us);
  });
  EXPECT_TRUE(Eventually([&] { return counters().spare_workers >= 4; }));
  stop = true;
  Finish();
  EXPECT_TRUE(Eventually([&] { return threads_ == 1; }));
}

TEST_F(SpareWorkers, NeverExceedTheirLimit) {
  Start(2, 3);
  // Three kinds of work, as no one kind is given every thread.
  Spawn(10, [this] { gate_.Pass(); });
  Spawn(10, [this] { gate_.Pass(); });
  Spawn(10, [this] { gate_.Pass(); });
  ASSERT_TRUE(gate_.AwaitArrivals(5));
  const uint64_t looks = counters().monitor_looks;
  EXPECT_TRUE(Eventually([&] { return counters().monitor_looks > looks + 3; }));
  EXPECT_EQ(counters().threads_started, 5);
}

// More workers than CPUs, so the kernel preempts them all the time.
TEST_F(SpareWorkers, OnlyOneComesForWorkersThatComputeOrArePreempted) {
  constexpr int kWorkers = 6;
  Start(kWorkers, 64);
  std::atomic<bool> stop{false};
  std::atomic<int> computing{0};
  Spawn(40, [&] {
    ++computing;
    while (!stop.load(std::memory_order_relaxed)) {
    }
  });
  EXPECT_TRUE(Eventually([&] { return computing > kWorkers; }));
  // Starting a thread or a stack may sleep in the kernel for a moment, which is rightly a block.
  const uint64_t looks = counters().monitor_looks;
  EXPECT_TRUE(Eventually([&] { return counters().monitor_looks > looks + 20; }));
  EXPECT_EQ(counters().spare_workers, 1);
  stop = true;
  Finish();
}

TEST_F(SpareWorkers, AreNotDrawnWithoutEndByOneMutex) {
  Start(2, 256);
  std::mutex contended;
  contended.lock();
  Spawn(200, [&] { const std::lock_guard lock(contended); });
  EXPECT_TRUE(Eventually([&] { return Scheduler::Get().group(0).rationing().in_force(); }));
  Fiber([] {}).join();  // It was queued behind all 200, and the mutex is still held.
  EXPECT_LT(counters().threads_started, 64);
  contended.unlock();
  Finish();
  EXPECT_TRUE(Eventually([&] { return !Scheduler::Get().group(0).rationing().in_force(); }));
}

TEST_F(SpareWorkers, ThatCannotBeCreatedAreDoneWithoutAndTriedAgain) {
  static std::atomic<int> refusals{0};
  static SystemCalls no_threads;
  no_threads.pthread_create = [](pthread_t*, const pthread_attr_t*, void* (*)(void*), void*) {
    ++refusals;
    return EAGAIN;
  };
  Start(2, 8);
  {
    const ScopedSystemCalls scope(&no_threads);
    Spawn(1, [this] { gate_.Pass(); });
    EXPECT_TRUE(Eventually([] { return refusals > 0; }));
    Fiber([] {}).join();
    Spawn(3, [this] { gate_.Pass(); });
    EXPECT_TRUE(gate_.AwaitArrivals(2));
    EXPECT_EQ(counters().threads_started, 2);
  }
  EXPECT_TRUE(gate_.AwaitArrivals(4));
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

TEST_F(SpareWorkers, AnIdleSchedulerLeavesTheMonitorAsleep) {
  Start(2, 8);
  Fiber([] { std::this_thread::sleep_for(2ms); }).join();
  EXPECT_TRUE(Eventually([&] {
    const uint64_t before = counters().monitor_looks + counters().sleeps;
    std::this_thread::sleep_for(100ms);
    return counters().monitor_looks + counters().sleeps == before;
  }));
}

// A group of 4 CPUs whose calls each compute for `cpu` and then sleep for `sleep`, with work
// always waiting. Returns the number of threads after each review.
std::vector<int> Simulate(SparePolicy& policy, SteadyTime* now, double cpu, double sleep,
                          double cpus_to_be_had = 4) {
  std::vector<int> history;
  for (int threads = 4; history.size() < 500; *now += 4ms) {
    const double running = std::min(threads * cpu / (cpu + sleep), cpus_to_be_had);
    SparePolicy::Observation seen;
    seen.backlog = true;
    seen.short_block = sleep > 0 && history.size() % 3 == 0;  // Samples miss some.
    seen.load = {.running = running, .runnable = threads - running / cpu * sleep};
    history.push_back(threads = policy.Decide(*now, seen));
  }
  return history;
}

TEST(SparePolicy, FillsTheCpusAndThenHoldsStill) {
  for (const double sleep : {5.0, 50.0, 100.0, 400.0}) {
    SparePolicy policy(4, 1000, 4);
    SteadyTime now(1h);
    const std::vector<int> history = Simulate(policy, &now, 5, sleep);
    const double needed = 4 * (5 + sleep) / 5;
    EXPECT_GE(history.back(), 0.95 * needed);
    EXPECT_LE(history.back(), 1.3 * needed);
    EXPECT_EQ(history[50], history.back());
    EXPECT_TRUE(std::is_sorted(history.begin(), history.end())) << "it oscillates";
    EXPECT_EQ(Simulate(policy, &now, 5, 0).back(), 4) << "the need has passed";
  }
}

TEST(SparePolicy, WorkersForABurstCountTowardsTheExtraOnes) {
  SparePolicy policy(4, 1000, 4);
  SteadyTime now(1h);
  SparePolicy::Observation habit;
  habit.habit = true;
  EXPECT_EQ(policy.Decide(now, habit), 8);
  Simulate(policy, &now, 5, 50);
  const int threads = policy.Decide(now, habit);
  EXPECT_GT(policy.extra(), 4);
  EXPECT_EQ(threads, 4 + policy.extra());
}

TEST(SparePolicy, WorkersForABurstNeverMakeThreadsScarce) {
  for (int max_threads = 16; max_threads < 40; ++max_threads) {
    SparePolicy policy(16, max_threads, 16);
    SparePolicy::Observation habit;
    habit.habit = true;
    EXPECT_LE(policy.Decide(SteadyTime(1h), habit), policy.plenty()) << max_threads;
  }
}

TEST(SleepTally, TakesRareSleepsForAccidents) {
  SleepTally tally;
  for (int task = 0; task < 1000; ++task) {
    tally.Record(/*slept=*/task % 10 == 0);
    ASSERT_FALSE(tally.TakeVerdict());
  }
  for (int task = 0; task < 30; ++task) tally.Record(/*slept=*/task % 4 == 0);
  EXPECT_TRUE(tally.TakeVerdict());
  EXPECT_FALSE(tally.TakeVerdict());
}

TEST(SparePolicy, AddsNothingWhenOthersHaveTheCpus) {
  SparePolicy policy(4, 1000, 4);
  SteadyTime now(1h);
  EXPECT_EQ(Simulate(policy, &now, 5, 0, /*cpus_to_be_had=*/1).back(), 4);
  const std::vector<int> history = Simulate(policy, &now, 5, 50, /*cpus_to_be_had=*/1);
  EXPECT_LT(history.back(), 50);
  EXPECT_TRUE(std::is_sorted(history.begin(), history.end())) << "it oscillates";
}

// The kernel shares CPUs out by thread, so each thread that is added wins some from a neighbour.
TEST(SparePolicy, DoesNotCrowdOutANeighbourForCallsThatSeldomBlock) {
  SparePolicy policy(1, 1000, 1);
  double threads = 1;
  for (SteadyTime now(1h); now < SteadyTime(1h + 2s); now += 4ms) {
    SparePolicy::Observation seen;
    seen.backlog = seen.short_block = true;
    seen.load = {.running = threads / (threads + 1), .runnable = threads};
    threads = policy.Decide(now, seen);
    ASSERT_LE(threads, 8);
  }
}

// Throttling stops the monitor too, so the meter sees a long gap.
TEST(SparePolicy, AddsNothingAcrossAThrottledPeriod) {
  LoadMeter meter;
  SparePolicy policy(4, 1000, 4);
  const pid_t threads[] = {gettid()};
  for (SteadyTime now(1h); now < SteadyTime(1h + 2s); now += 100ms) {
    SparePolicy::Observation seen;
    seen.backlog = seen.short_block = true;
    seen.load = meter.Read(threads, now, 16ms);
    EXPECT_EQ(policy.Decide(now, seen), 4);
  }
}

}  // namespace
}  // namespace flare::internal
