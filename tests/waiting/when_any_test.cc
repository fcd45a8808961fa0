#include <memory>
#include <stdexcept>
#include <vector>

#include "flare/fiber/async.h"
#include "flare/fiber/future.h"
#include "tests/fiber/fixture.h"

namespace flare::fiber {
namespace {

TEST(WhenAny, GivesTheFirstOutcomeAndDropsTheRest) {
  Promise<std::unique_ptr<int>> slow;
  Promise<std::unique_ptr<int>> quick;
  auto any = WhenAny(slow.GetFuture(), quick.GetFuture());
  EXPECT_FALSE(any.ready());
  quick.SetValue(std::make_unique<int>(7));
  ASSERT_TRUE(any.ready());
  slow.SetValue(std::make_unique<int>(8));
  const auto [index, value] = BlockingGet(&any);
  EXPECT_EQ(index, 1U);
  EXPECT_EQ(*value, 7);
}

TEST(WhenAny, GivesOnlyTheIndexOfFuturesWithoutValues) {
  Promise<> never;
  EXPECT_EQ(BlockingGet(WhenAny(never.GetFuture(), MakeReadyFuture(), MakeReadyFuture())), 1U);
}

TEST(WhenAny, AlwaysHasAnOutcome) {
  EXPECT_THROW(BlockingGet(WhenAny(std::vector<Future<int>>())), BrokenPromise);
  Promise<int> failing;
  Promise<int> pending;
  auto any = WhenAny(pending.GetFuture(), failing.GetFuture());
  failing.SetException(std::make_exception_ptr(std::runtime_error("no")));
  EXPECT_THROW(BlockingGet(&any), std::runtime_error);
}

TEST(WhenAny, HasOneWinnerOfARace) {
  const TestScheduler scheduler(2);
  for (int round = 0; round != 500; ++round) {
    std::vector<Future<size_t>> futures(4);
    for (size_t i = 0; i != futures.size(); ++i) futures[i] = Async([i] { return 10 * i; });
    const auto [index, value] = BlockingGet(WhenAny(std::move(futures)));
    ASSERT_EQ(value, 10 * index);
  }
}

}  // namespace
}  // namespace flare::fiber
