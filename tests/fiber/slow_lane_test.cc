#include "flare/fiber/internal/sched/slow_lane.h"

#include <gtest/gtest.h>

#include <chrono>
#include <deque>
#include <vector>

namespace flare::internal {
namespace {

using namespace std::chrono_literals;

struct Job final : Task {
  Job(TaskProfile* method, int step, SteadyTime began) : Task(method) {
    while (step-- > 0) Advance();
    StandFor(*this, began);
  }
  void Run() override {}
  bool Expired(SteadyTime /*now*/) override { return expired; }

  bool expired = false;
};

class Lane : public testing::Test {
 protected:
  Job* Push(TaskProfile& method, int step = 0, SteadyTime began = kNever) {
    Job* job = &jobs_.emplace_back(&method, step, began);
    lane_.Push(job, now_ += 1ns);
    return job;
  }
  Task* Pop() { return lane_.Pop(now_, &account_); }
  void Limit(SlowLane::Limit limit) { lane_.SetLimits({&limit, 1}); }

  SlowLane lane_;
  SlowLane::Account* account_ = nullptr;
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
  SlowLane::Account* held = account_;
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
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 9, .crowd_step = 0});
  Push(first_, 1);
  Job* leader = Push(first_, 2);
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 9, .crowd_step = 1});
  for (int sweep = 0; sweep < 2; ++sweep) lane_.Sweep(now_);
  EXPECT_EQ(Pop(), leader);
  EXPECT_EQ(Pop(), nullptr);
}

TEST_F(Lane, LetsTheClaimantOfALockPassEvenLeadersThatHaveNoRoom) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 0, .crowd_step = 0, .near = true});
  Push(first_, 1);
  Job claimant(&first_, 0, now_);
  claimant.AddLockClaim();
  lane_.Push(&claimant, now_);
  EXPECT_EQ(Pop(), &claimant);
  EXPECT_TRUE(SlowLane::IsForClaimants(*account_));
  EXPECT_EQ(Pop(), nullptr);
}

TEST_F(Lane, LetsTheEldestOutOfAQueueThatStandsStillButLeavesRoomForLeaders) {
  Limit({.owner = &first_, .threads = 0, .threads_for_leaders = 4, .crowd_step = 1});
  const std::vector<Job*> jobs = {Push(first_), Push(first_, 1, now_ - 1s),
                                  Push(first_, 1, now_ - 3s), Push(first_, 1, now_ - 2s)};
  int sweeps = 1;
  for (Job* expected : {jobs[2], jobs[3], static_cast<Job*>(nullptr)}) {
    for (int sweep = 0; sweep < sweeps; ++sweep) lane_.Sweep(now_);
    EXPECT_EQ(Pop(), nullptr);
    lane_.Sweep(now_);
    EXPECT_EQ(Pop(), expected);
    ++sweeps;
  }
  Job* leader = Push(first_, 2);
  EXPECT_EQ(Pop(), leader);
  lane_.SetLimits({});
  EXPECT_EQ(Pop(), jobs[0]);
  EXPECT_EQ(Pop(), jobs[1]);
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
