// Tasks that come one at a time run without the watchdog's timer, and must still delay nothing.
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <list>
#include <utility>

#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "tests/fiber/with_spares.h"

namespace flare::internal {
namespace {

using test::Eventually;

// Counts as fast, however slow the machine is.
class FastTask final : public Task {
 public:
  explicit FastTask(std::function<void()> body) : Task(Profile()), body_(std::move(body)) {}

  void Run() override {
    body_();
    done = true;
  }

  std::atomic<bool> done{false};

 private:
  static TaskProfile* Profile() {
    static TaskProfile profile("fast task");
    for (int i = 0; i != 32; ++i) profile.Record(/*group=*/0, Duration());
    return &profile;
  }

  const std::function<void()> body_;
};

class Unwatched : public WithSpares {
 protected:
  // Without stall reports, nothing would ever call the monitor to an unwatched stint.
  void SetUp() override {
    options_.stall_report_threshold = {};
    Start(1, 16);
    ASSERT_TRUE(Eventually([&] {
      RunAlone();
      return group().crew().active() == 2 && counters().spare_workers == 0;
    }));
    for (int i = 0; i != 20; ++i) RunAlone();
  }
  void TearDown() override {
    gate_.Open();
    for (const FastTask& task : tasks_) EXPECT_TRUE(Eventually([&] { return task.done.load(); }));
  }

  Group& group() { return scheduler_->group(0); }
  FastTask* Make(std::function<void()> body) { return &tasks_.emplace_back(std::move(body)); }

  void RunAlone() {
    FastTask* task = Make([] {});
    Post(task);
    EXPECT_TRUE(
        Eventually([&] { return task->done && group().idle().size() == group().crew().active(); }));
  }

  std::list<FastTask> tasks_;
};

TEST_F(Unwatched, StintsThatBlockDelayNoLaterTask) {
  for (int blocked = 1; blocked != 6; ++blocked) {
    Post(Make([this] { gate_.Pass(); }));
    ASSERT_TRUE(gate_.AwaitArrivals(blocked));
  }
}

TEST_F(Unwatched, AStintThatQueuesATaskAndThenBlocksDoesNotStrandIt) {
  FastTask* queued = Make([] {});
  Post(Make([this, queued] {
    Post(queued);
    gate_.Pass();
  }));
  EXPECT_TRUE(Eventually([&] { return queued->done.load(); }));
}

TEST_F(Unwatched, ALookoutThatLeavesCallsTheMonitor) {
  Post(Make([this] { gate_.Pass(); }));
  ASSERT_TRUE(gate_.AwaitArrivals(1));
  group().crew().WantLookout(false);
  EXPECT_TRUE(Eventually([&] { return counters().spare_workers > 0; }));
}

TEST_F(Unwatched, ALookoutThatWasDismissedInALargerGroupDoesNotComeBack) {
  Crew& crew = group().crew();
  crew.SetSize(2);
  crew.WantLookout(false);
  crew.SetSize(1);
  EXPECT_TRUE(Eventually([&] {
    crew.Activate(1);  // As the monitor would.
    return crew.active() == 1;
  }));
}

TEST_F(Unwatched, TheLookoutLeavesWhenTasksComeInCrowds) {
  EXPECT_TRUE(Eventually([&] {
    FastTask* const crowd[] = {Make([] {}), Make([] {})};
    Post(Make([crowd] {
      for (FastTask* task : crowd) Post(task);
    }));
    EXPECT_TRUE(Eventually([&] { return crowd[0]->done && crowd[1]->done; }));
    return group().crew().active() == 1;
  }));
}

}  // namespace
}  // namespace flare::internal
