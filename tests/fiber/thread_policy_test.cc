#include "flare/fiber/internal/monitor/thread_policy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <random>

#include "flare/fiber/internal/sched/task.h"

namespace flare::internal {
namespace {

using namespace std::chrono_literals;

class Policy : public testing::Test {
 protected:
  void Observe(ThreadPolicy::Census census, Duration later = 10ms) {
    policy_.Observe(now_ += later, std::move(census));
  }
  int Threads() const { return policy_.Threads(capacity_); }
  int LimitOf(TaskProfile& method) const { return policy_.Limits(capacity_).at(&method).threads; }

  // Calls always wait, and each computes for `cpu` and then sleeps for `sleep`, too briefly to be
  // seen. Returns the number of threads that it settles on.
  int Settle(double cpu, double sleep, double cpus_to_be_had) {
    for (int look = 0; look < 500; ++look) {
      const int threads = Threads();
      const double calls = std::min(threads / (cpu + sleep), cpus_to_be_had / cpu);
      const auto asleep = std::chrono::duration_cast<Duration>(1ms * calls * sleep / threads);
      Observe({{&first_, {.brief = threads, .sampled = 1ms, .sampled_asleep = asleep}}});
    }
    return Threads();
  }

  ThreadPolicy policy_;
  ThreadPolicy::Capacity capacity_{.cpus = 4, .min_threads = 4, .max_threads = 804};
  SteadyTime now_{1h};
  TaskProfile first_;
  TaskProfile second_;
};

TEST_F(Policy, AddsNothingForBriefWorkThatNeverSleeps) {
  EXPECT_EQ(Settle(5, 0, 4), 4);
  EXPECT_EQ(Settle(5, 0, /*cpus_to_be_had=*/1), 4);
  EXPECT_TRUE(policy_.Limits(capacity_).empty());
  EXPECT_FALSE(policy_.remembers());
}

TEST_F(Policy, ReplacesHeldThreadsAndThenForgetsThem) {
  Observe({{&first_, {.asleep = 16}}, {&second_, {.computing = 3}}});
  EXPECT_EQ(Threads(), 4 + 3 + 16 + 12);
  Observe({}, ThreadPolicy::kMemory);
  EXPECT_EQ(Threads(), 4 + 3 + 16 + 12);
  Observe({}, ThreadPolicy::kMemory);
  EXPECT_EQ(Threads(), 4);
  EXPECT_FALSE(policy_.remembers());
}

TEST_F(Policy, GrowsUntilShortSleepsFillTheCpusAndNoFurther) {
  for (const double sleep : {5.0, 50.0, 400.0}) {
    const double needed = 4 * (5 + sleep) / 5;
    const int threads = Settle(5, sleep, 4);
    EXPECT_GE(threads, needed);
    EXPECT_LE(threads, 1.2 * needed + 16);
  }
}

TEST_F(Policy, DoesNotGrowWithoutEndWhenOthersHaveTheCpus) {
  EXPECT_LT(Settle(5, 50, /*cpus_to_be_had=*/1), 30);
}

TEST_F(Policy, GivesAMethodFourFifthsOfWhatTheOthersLeave) {
  Observe({{&first_, {.asleep = 1}}});
  EXPECT_EQ(LimitOf(first_), 4 + 700 * 4 / 5);  // An eighth of the spares is the reserve.
  Observe({{&first_, {.asleep = 1}}, {&second_, {.asleep = 500}}});
  EXPECT_EQ(LimitOf(first_), 4 + 200 * 4 / 5);
}

TEST_F(Policy, GivesAComputingMethodItsShareOfTheCpusAndOneMore) {
  Observe({{&first_, {.computing = 4}}});
  EXPECT_EQ(LimitOf(first_), 4 + 1);
  Observe({{&first_, {.computing = 4}}, {&second_, {.computing = 4}}});
  EXPECT_EQ(LimitOf(first_), 2 + 1);
}

TEST_F(Policy, LetsShortCallsOfAMethodPassSeveralLongOnes) {
  Observe({{&first_, {.computing = 7, .computing_long = 7}}});
  EXPECT_EQ(LimitOf(first_), 7 + 1);
  Observe({{&first_, {.computing = 50, .computing_long = 50}}});
  EXPECT_EQ(LimitOf(first_), 4 * 4 + 1);
}

TEST_F(Policy, KeepsALimitWhileItsSleepersAreAllAwakeForAMoment) {
  Observe({{&first_, {.asleep = 10}}});
  const int limit = LimitOf(first_);
  Observe({{&first_, {.brief = 10, .woken = 10}}});
  EXPECT_EQ(LimitOf(first_), limit);
}

TEST_F(Policy, NeverLimitsAMethodToLessThanAGroupWithoutSparesWouldGiveIt) {
  for (capacity_.max_threads = 4; capacity_.max_threads < 40; ++capacity_.max_threads) {
    Observe({{&first_, {.asleep = 1}}});
    EXPECT_GE(LimitOf(first_), 4) << capacity_.max_threads;
  }
}

// In any order, each takes all that it may and never gives it back.
TEST_F(Policy, LeavesAThreadHoweverManyMethodsHang) {
  for (unsigned seed = 1; seed <= 20; ++seed) {
    std::minstd_rand random(seed);
    std::deque<TaskProfile> methods(1 + random() % 40);
    policy_ = {};
    ThreadPolicy::Census census;
    int held = 0;
    for (int step = 0; step < 3000; ++step) {
      TaskProfile& method = methods[random() % methods.size()];
      const int own = census[&method].asleep;
      if (own > 0 && own >= LimitOf(method)) continue;
      ++census[&method].asleep;
      ++held;
      Observe(census);
      ASSERT_GT(Threads(), held) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace flare::internal
