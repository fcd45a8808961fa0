// Who runs what, and in which order.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <numeric>
#include <random>

#include "flare/base/internal/system_calls.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/semaphore.h"
#include "flare/fiber/this_fiber.h"
#include "tests/fiber/fixture.h"
#include "tests/support/gate.h"
#include "tests/support/no_more_threads.h"

namespace flare::internal {
namespace {

using namespace std::chrono_literals;
using Fairness = fiber::OnOneWorker;

struct Dummy final : Task {
  Dummy() : Task(TaskProfile::Named("dummy")) {}
  void Run() override {}
};

// Such a wake-up may be the one that tells the worker to stop.
TEST(Steward, PassesOnAWakeUpThatWasMeantForAnIdleWorker) {
  const SchedulerOptions options;
  GroupPlan plan;
  plan.workers = 1;
  Group group(0, plan, 0, options);
  group.idle().Enter();  // As a worker does that is about to sleep.
  ASSERT_TRUE(group.idle().WakeOne());
  Worker(group, group.crew().max_size()).RunEssentials();
  TaskQueue ready;
  EXPECT_TRUE(group.poller().Poll(/*wait=*/false, ready).woken);
}

// Three groups, two on node 0 and one on node 1. They have workers but no threads, so the test says
// what time it is.
class Stealing : public testing::Test {
 protected:
  Stealing() {
    const test::NoMoreThreads limit;
    for (const int node : {0, 0, 1}) {
      GroupPlan plan;
      plan.workers = 1;
      plan.node = node;
      groups_.emplace_back(static_cast<int>(groups_.size()), plan, 0, options_).crew().Recruit(1);
    }
    home().AddNeighbour(&far());
    home().AddNeighbour(&near());
  }

  Group& home() { return groups_[0]; }
  Group& near() { return groups_[1]; }
  Group& far() { return groups_[2]; }

  const SchedulerOptions options_;
  std::deque<Group> groups_;
  const SteadyTime start_{1h};
};

TEST_F(Stealing, TriesTheGroupThenTheNodeAndCrossesOnlyForWorkThatHasWaited) {
  Dummy in_group;
  Dummy on_node;
  Dummy across;
  far().slow_lane().Push(&across, start_);
  near().slow_lane().Push(&on_node, start_ + 1us);
  far().CallForHelp(start_ + 1us);
  near().CallForHelp(start_ + 1us);
  home().crew().workers()[0]->ready().Push(&in_group, start_ + 2us);
  Worker thief(home(), 1);
  EXPECT_EQ(home().Steal(thief, start_ + 10us), &in_group);
  EXPECT_EQ(home().Steal(thief, start_ + 10us), &on_node);
  EXPECT_EQ(home().Steal(thief, start_ + 499us), nullptr);
  EXPECT_EQ(home().Steal(thief, start_ + 500us), &across);
}

TEST_F(Stealing, LeavesATaskToAGroupThatHasAnIdleWorkerForIt) {
  Dummy task;
  Worker thief(home(), 1);
  near().idle().Enter();
  near().slow_lane().Push(&task, start_);
  near().CallForHelp(start_);
  EXPECT_EQ(home().Steal(thief, start_ + 10us), nullptr);
  near().idle().Leave();
  near().CallForHelp(start_ + 20us);
  EXPECT_EQ(home().Steal(thief, start_ + 30us), &task);
  EXPECT_EQ(home().tasks_taken(), 1);
}

TEST_F(Stealing, StopsLookingAtAGroupThatHasCaughtUp) {
  Dummy task;
  near().fast_lane().Push(&task, start_);
  near().CallForHelp(start_);
  EXPECT_EQ(near().fast_lane().Pop(), &task);
  EXPECT_EQ(near().Steal(*near().crew().workers()[0], start_), nullptr);
  near().fast_lane().Push(&task, start_);
  Worker thief(home(), 1);
  EXPECT_EQ(home().Steal(thief, start_ + 10us), nullptr);
}

TEST_F(Stealing, TakesTheOlderHalfOfASiblingsQueue) {
  Dummy tasks[6];
  TaskQueue& victim = home().crew().workers()[0]->ready();
  for (Dummy& task : tasks) victim.Push(&task, start_);
  Worker thief(home(), 1);
  EXPECT_EQ(home().Steal(thief, start_), &tasks[0]);
  EXPECT_EQ(thief.ready().Pop(), &tasks[1]);
  EXPECT_EQ(victim.Pop(), &tasks[3]);
}

TEST_F(Stealing, CallsTheNearestIdleWorker) {
  far().idle().Enter();
  EXPECT_EQ(home().FindHelper(499us), nullptr);
  EXPECT_EQ(home().FindHelper(500us), &far());
  near().idle().Enter();
  EXPECT_EQ(home().FindHelper(1s), &near());
  home().idle().Enter();
  EXPECT_EQ(home().FindHelper(1s), &home());
}

TEST(TimerHeap, ExpiresWhatIsDueInOrderAndNothingThatWasCancelled) {
  struct Entry final : Timer {
    void OnExpired() override { expired->push_back(deadline); }
    std::vector<SteadyTime>* expired = nullptr;
    SteadyTime deadline;
  };
  std::minstd_rand random(1);
  std::vector<Entry> entries(1000);
  std::vector<SteadyTime> expired;
  std::vector<SteadyTime> expected;
  TimerHeap heap;
  const SteadyTime now(500s);
  for (Entry& entry : entries) {
    entry.expired = &expired;
    heap.Push(&entry, entry.deadline = SteadyTime(random() % 1000 * 1s));
  }
  for (Entry& entry : entries) {
    if (random() % 3 == 0) {
      EXPECT_TRUE(entry.Cancel());
    } else if (entry.deadline <= now) {
      expected.push_back(entry.deadline);
    }
  }
  while (heap.Expire(now) <= now) {
  }
  std::sort(expected.begin(), expected.end());
  EXPECT_TRUE(expired == expected);
}

TEST_F(Fairness, TasksOfOneKindStartInArrivalOrder) {
  std::vector<int> order;
  Fiber([&] { fiber::OnFibers(200, [&](int i) { order.push_back(i); }); }).join();
  std::vector<int> arrival(200);
  std::iota(arrival.begin(), arrival.end(), 0);
  EXPECT_EQ(order, arrival);
}

// A worker takes many fast tasks at once, and gives the rest back when they turn out to be slow.
TEST_F(Fairness, TasksKeepTheirPlacesWhenTheirKindTurnsSlow) {
  static TaskProfile learnt;
  struct Numbered final : Task {
    Numbered(int number, std::vector<int>* order, fiber::Latch* done)
        : Task(&learnt), number(number), order(order), done(done) {}
    void Run() override {
      while (learnt.fast(/*group=*/0)) learnt.Record(0, 1s);
      order->push_back(number);
      done->count_down();
    }
    int number;
    std::vector<int>* order;
    fiber::Latch* done;
  };
  constexpr int kTasks = 100;
  for (int i = 0; i < kTasks; ++i) learnt.Record(0, {});
  std::vector<int> order;
  fiber::Latch done(kTasks);
  std::deque<Numbered> tasks;
  for (int i = 0; i < kTasks; ++i) tasks.emplace_back(i, &order, &done);
  Fiber([&] {
    for (Numbered& task : tasks) CurrentGroup().fast_lane().Push(&task, TaskStartTime());
  }).join();
  done.wait();
  EXPECT_TRUE(std::is_sorted(order.begin(), order.end()));
}

TEST_F(Fairness, TwoFibersThatKeepWakingEachOtherStarveNeitherTasksNorTimers) {
  fiber::CountingSemaphore turns[2]{fiber::CountingSemaphore(1), fiber::CountingSemaphore(0)};
  std::atomic<bool> stop{false};
  Fiber pair([&] {
    fiber::OnFibers(2, [&](int me) {
      for (bool last = false; !last; turns[1 - me].release()) {
        turns[me].acquire();
        last = stop;
      }
    });
  });
  Fiber([] {
    std::this_thread::sleep_for(1ms);  // Now it is known to be slow.
    this_fiber::SleepFor(1ms);
  }).join();
  stop = true;
  pair.join();
}

TEST(LongComputation, IsPassedEvenOnOneWorker) {
  Placement placement;
  placement.groups.emplace_back().workers = 1;
  placement.usable_cpus = 1;
  const Scheduler scheduler(placement);
  std::atomic<int> stage{0};
  Fiber computer([&] {
    for (stage = 1; stage != 2;) {
    }
  });
  while (stage == 0) std::this_thread::yield();
  Fiber([&] { stage = 2; }).join();
  computer.join();
}

TEST(LargeHost, SeventySixWorkersOnTwoNodesAllTakePartAndLoseNothing) {
  PlacementOptions wanted;
  wanted.scheduling_group_size = 10;
  SchedulerOptions options;
  options.max_spare_workers = 0;
  const Scheduler scheduler(PlanPlacement(Topology::Synthetic("node:2 core:19 pu:2"), wanted),
                            options);
  ASSERT_EQ(scheduler.ReadCounters().workers, 76);

  // All start in one group, and each keeps its thread until every worker has one.
  test::Gate gate;
  std::vector<Fiber> holders(76);
  for (Fiber& holder : holders) holder = Fiber([&] { gate.Pass(); });
  EXPECT_TRUE(gate.AwaitArrivals(76));
  gate.Open();
  for (Fiber& holder : holders) holder.join();
  EXPECT_GE(scheduler.ReadCounters().steals, 66);

  fiber::Mutex mutex;
  int total = 0;
  fiber::OnFibers(300, [&](int seed) {
    fiber::Jitter jitter(seed);
    for (int i = 0; i < 10; ++i) {
      jitter.OneIn(2) ? this_fiber::SleepFor(jitter.Next())
                      : std::this_thread::sleep_for(jitter.Next());
      const std::lock_guard lock(mutex);
      ++total;
    }
  });
  EXPECT_EQ(total, 3000);
  EXPECT_GT(scheduler.ReadCounters().queue_wait_ns, 0);
}

}  // namespace
}  // namespace flare::internal
