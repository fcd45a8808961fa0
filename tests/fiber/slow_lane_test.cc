#include "flare/fiber/internal/sched/slow_lane.h"

#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <set>
#include <vector>

namespace flare::internal {
namespace {

using namespace std::chrono_literals;

constexpr uintptr_t kBeforePool = 100;  // Places.
constexpr uintptr_t kInPool = 200;

struct Job final : Task {
  Job(TaskProfile* method, int step, uintptr_t place) : Task(method, Kind::kResume) {
    while (step-- > 0) Advance();
    set_place(place);
  }
  using Task::asked_for_place;
  void Run() override {}
  bool Expired(SteadyTime /*now*/) override { return expired; }

  bool expired = false;
};

class Lane : public testing::Test {
 protected:
  Job* Push(TaskProfile& method, int step = 0, uintptr_t place = Task::kUnknownPlace) {
    Job* job = &jobs_.emplace_back(&method, step, place);
    lane_.Push(job, now_ += 1ns);
    return job;
  }
  Task* Pop() { return lane_.Pop(now_, &ticket_); }
  void Limit(SlowLane::Limit limit) { lane_.SetLimits({&limit, 1}); }

  SlowLane lane_;
  const LaneTicket* ticket_ = nullptr;
  SteadyTime now_{1h};
  TaskProfile first_;
  TaskProfile second_;
  std::deque<Job> jobs_;
};

TEST_F(Lane, KeepsEachMethodsOrderAndGivesThemTurns) {
  const std::vector<Job*> backlog = {Push(first_), Push(first_), Push(first_)};
  Job* other = Push(second_);
  EXPECT_EQ(Pop(), backlog[0]);
  EXPECT_EQ(Pop(), backlog[1]);
  now_ += 1ms;
  EXPECT_EQ(Pop(), other);
  EXPECT_EQ(Pop(), backlog[2]);
  EXPECT_TRUE(lane_.empty());
}

TEST_F(Lane, KeepsBackAMethodAtItsLimitUntilAThreadIsGivenBack) {
  Limit({.owner = &first_, .threads = 1, .threads_for_leaders = 1});
  Push(first_);
  Job* kept = Push(first_);
  ASSERT_NE(Pop(), nullptr);
  const LaneTicket* held = ticket_;
  EXPECT_TRUE(lane_.empty());
  EXPECT_TRUE(lane_.keeps_back());
  EXPECT_EQ(Pop(), nullptr);

  Job* other = Push(second_);
  EXPECT_FALSE(lane_.empty());
  EXPECT_EQ(Pop(), other);

  lane_.Release(held);
  EXPECT_FALSE(lane_.empty());
  EXPECT_EQ(Pop(), kept);
  EXPECT_FALSE(lane_.keeps_back());
}

TEST_F(Lane, LiftsALimitThatIsNoLongerNamed) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 0, .near = true});
  Job* job = Push(first_);
  EXPECT_TRUE(lane_.Restricts(*job));
  EXPECT_TRUE(lane_.empty());
  lane_.SetLimits({});
  EXPECT_FALSE(lane_.Restricts(*job));
  EXPECT_FALSE(lane_.empty());
  EXPECT_EQ(Pop(), job);
}

TEST_F(Lane, LetsLeadersPassUpToTheirOwnLimit) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 1, .crowd_step = 1});
  Push(first_, 1);
  Job* leader = Push(first_, 2);
  Push(first_, 2);
  EXPECT_EQ(Pop(), leader);
  EXPECT_EQ(Pop(), nullptr);
}

TEST_F(Lane, FindsLeadersThatWereQueuedBeforeTheLimit) {
  Push(first_);
  Job* leader = Push(first_, 1);
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 1, .crowd_step = 0});
  for (int sweep = 0; sweep < 2; ++sweep) EXPECT_TRUE(lane_.Sweep(now_).empty());
  EXPECT_EQ(Pop(), leader);
}

TEST_F(Lane, KeepsBackFormerLeadersOnceTheCrowdHasCaughtUp) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 3, .crowd_step = 0});
  Push(first_, 1);
  Job* leader = Push(first_, 2);
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 3, .crowd_step = 1});
  for (int sweep = 0; sweep < 2; ++sweep) lane_.Sweep(now_);
  EXPECT_EQ(Pop(), leader);
  EXPECT_EQ(Pop(), nullptr);
}

TEST_F(Lane, LetsTheClaimantOfALockPassEvenLeadersThatHaveNoRoom) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 0, .crowd_step = 0, .near = true});
  Push(first_, 1);
  Job claimant(&first_, 0, Task::kUnknownPlace);
  claimant.AddLockClaim();
  lane_.Push(&claimant, now_);
  EXPECT_EQ(Pop(), &claimant);
  EXPECT_TRUE(SlowLane::IsForClaimants(*ticket_));
  EXPECT_EQ(Pop(), nullptr);
}

TEST_F(Lane, GivesEachPlaceOneThreadBeyondTheLimit) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 8, .crowd_step = 1});
  Push(first_);
  Job* waiter = Push(first_, 1, kBeforePool);
  Push(first_, 1, kBeforePool);
  const std::vector<Job*> holders = {Push(first_, 1, kInPool), Push(first_, 1, kInPool)};
  EXPECT_EQ(Pop(), waiter);
  for (Job* holder : holders) {
    ASSERT_EQ(Pop(), holder);
    EXPECT_TRUE(lane_.empty());
    lane_.Release(ticket_);
  }
  EXPECT_EQ(Pop(), nullptr);
}

// Its four threads are asleep, and a task from each of two places has fallen asleep too.
class StillLane : public Lane {
 protected:
  StillLane() {
    Limit({.owner = &first_, .threads = 4, .threads_for_leaders = 20, .crowd_step = 1});
    for (int i = 0; i < 4; ++i) {
      Push(first_);
      Pop();
    }
    sleeper_ = ticket_;
    new_call_ = Push(first_);
    for (int i = 0; i < 20; ++i) Push(first_, 1, kBeforePool);
    Push(first_, 1, kInPool);
    while (Pop()) continue;
    lane_.Sweep(now_);
  }

  Task* PopAfterSweep() {
    lane_.Sweep(now_ += 10ms);
    return Pop();
  }

  const LaneTicket* sleeper_;
  Job* new_call_;
};

TEST_F(StillLane, RetriesTheShortestQueueFirstAndALongOneOnlyOnce) {
  Job* holder = Push(first_, 1, kInPool);
  EXPECT_EQ(PopAfterSweep(), holder);
  EXPECT_NE(PopAfterSweep(), nullptr);
  EXPECT_EQ(PopAfterSweep(), nullptr);
  holder = Push(first_, 1, kInPool);
  EXPECT_EQ(PopAfterSweep(), holder);
}

TEST_F(StillLane, SlowsRetriesThatDoNotHelpAndLeavesSomeRoom) {
  const auto count_retries = [this](int sweeps) {
    int retries = 0;
    while (sweeps-- > 0) {
      if (!PopAfterSweep()) continue;
      ++retries;
      Push(first_, 1, kInPool);
    }
    return retries;
  };
  Push(first_, 1, kInPool);
  EXPECT_EQ(count_retries(17), 8);
  EXPECT_EQ(count_retries(100), 4);  // Of the 6 threads that were left.
}

TEST_F(StillLane, KeepsAThreadForTheCallThatHadItUntilHalfHaveWoken) {
  ASSERT_NE(PopAfterSweep(), nullptr);
  lane_.Release(ticket_);
  lane_.Release(sleeper_);
  lane_.Release(sleeper_);
  Limit({.owner = &first_, .threads = 5, .threads_for_leaders = 21, .crowd_step = 1});
  EXPECT_EQ(Pop(), nullptr);

  Job woken(&first_, 1, kInPool);
  woken.LeadInDrain(lane_.last_drain_at());
  lane_.Push(&woken, now_);
  EXPECT_EQ(Pop(), &woken);
  lane_.Release(ticket_);
  EXPECT_EQ(Pop(), new_call_);
}

TEST_F(StillLane, GivesMoreThreadsToAPlaceThatGivesThemBackUntilTheMethodMovesAgain) {
  constexpr uintptr_t kAfterPool = 300;
  for (int i = 0; i < 40; ++i) Push(first_, 1, kAfterPool);
  const auto run_together = [this](int releases_of_sleepers = 0) {
    while (releases_of_sleepers-- > 0) lane_.Release(sleeper_);
    std::vector<const LaneTicket*> tickets;
    while (Pop()) tickets.push_back(ticket_);
    for (const LaneTicket* ticket : tickets) lane_.Release(ticket);
    return tickets.size();
  };
  // It ends with the method at half of its allowance.
  for (const size_t threads : {1, 2, 4, 6, 6}) EXPECT_EQ(run_together(), threads);
  EXPECT_EQ(run_together(2), 7);  // There is room for 8, but it has lost two of the 8 it earned.
}

TEST_F(Lane, LetsALeaderThatHasNoRoomPassAtItsPlace) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 4, .crowd_step = 1});
  for (int i = 0; i < 3; ++i) Push(first_, 2, kInPool);
  for (int i = 0; i < 2; ++i) ASSERT_EQ(Pop(), &jobs_[i]);
  EXPECT_EQ(Pop(), nullptr);
  lane_.Sweep(now_);
  lane_.Sweep(now_);
  EXPECT_EQ(Pop(), &jobs_[2]);
}

TEST_F(Lane, AsksAFiberForItsPlaceOnlyIfItIsKeptBack) {
  Limit({.owner = &first_, .threads = 1, .threads_for_leaders = 9, .crowd_step = 1});
  Job* admitted = Push(first_, 1);
  Job* kept = Push(first_, 1);
  ASSERT_EQ(Pop(), admitted);
  EXPECT_FALSE(admitted->asked_for_place());
  EXPECT_EQ(Pop(), nullptr);
  lane_.Sweep(now_);
  lane_.Sweep(now_);
  EXPECT_EQ(Pop(), kept);
  EXPECT_TRUE(kept->asked_for_place());
}

TEST_F(Lane, ServesAllItsQueuesByAgeOnceItIsWithinTheLimit) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 8, .crowd_step = 1});
  for (int i = 0; i < 10; ++i) {
    Push(first_);
    Push(first_, 1, kInPool + i % 3);
    Push(first_, 2);
  }
  std::set<Task*> running;
  while (Task* task = Pop()) running.insert(task);
  EXPECT_EQ(running.size(), 5);  // Two leaders, and one from each place.
  lane_.SetLimits({});
  for (Job& job : jobs_) {
    if (running.contains(&job)) continue;
    EXPECT_EQ(Pop(), &job);
  }
  EXPECT_TRUE(lane_.empty());
}

TEST_F(Lane, SweepsAQueueThatOnlyLeadersPass) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 1, .crowd_step = 1});
  Push(first_)->expired = true;
  lane_.Sweep(now_);
  Job* leader = Push(first_, 2);
  ASSERT_EQ(Pop(), leader);
  EXPECT_EQ(lane_.Sweep(now_).size(), 1);
}

TEST_F(Lane, SweepsOutEveryExpiredTaskOfALongQueueAndKeepsTheOrderOfTheRest) {
  constexpr size_t kJobs = 5000;
  for (size_t i = 0; i < kJobs; ++i) Push(first_)->expired = i % 2;
  size_t expired = 0;
  for (int sweep = 0; sweep < 10; ++sweep) {
    const size_t some = lane_.Sweep(now_).size();
    EXPECT_LT(some, kJobs / 4);
    expired += some;
  }
  EXPECT_EQ(expired, kJobs / 2);
  for (size_t i = 0; i < kJobs; i += 2) ASSERT_EQ(Pop(), &jobs_[i]);
  EXPECT_EQ(Pop(), nullptr);
}

TEST_F(Lane, SurrendersWhatItKeepsBackOnlyToAGroupWithRoomForIt) {
  const SlowLane::Limit full{
      .owner = &first_, .threads = 0, .threads_for_leaders = 0, .near = true};
  Limit(full);
  Job* job = Push(first_);
  SlowLane thief;
  thief.SetLimits({&full, 1});
  EXPECT_FALSE(lane_.KeepsWorkFor(thief));
  EXPECT_EQ(lane_.Surrender(now_, thief), nullptr);
  thief.SetLimits({});
  EXPECT_TRUE(lane_.KeepsWorkFor(thief));
  EXPECT_EQ(lane_.Surrender(now_ - 1ms, thief), nullptr);
  EXPECT_EQ(lane_.Surrender(now_, thief), job);
}

}  // namespace
}  // namespace flare::internal
