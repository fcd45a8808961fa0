#include "flare/base/future.h"

#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>

namespace flare {
namespace {

template <class T>
T Outcome(Future<T> future) {
  if (!future.ready()) throw std::logic_error("the future is not ready");
  return internal::StateOf(future).Take();
}

TEST(Future, RunsAContinuationWhenTheValueComes) {
  Promise<int> promise;
  Future<std::string> text = promise.GetFuture().Then([](int n) { return std::to_string(n); });
  EXPECT_FALSE(text.ready());
  promise.SetValue(7);
  EXPECT_EQ(Outcome(std::move(text)), "7");
}

TEST(Future, RunsAContinuationAtOnceIfReady) {
  bool ran = false;
  MakeReadyFuture().Then([&] { ran = true; });
  EXPECT_TRUE(ran);
}

TEST(Future, CarriesMoveOnlyValuesAndContinuations) {
  auto sum =
      MakeReadyFuture(std::make_unique<int>(1)).Then([two = std::make_unique<int>(2)](auto one) {
        return *one + *two;
      });
  EXPECT_EQ(Outcome(std::move(sum)), 3);
}

TEST(Future, UnwrapsAFutureThatAContinuationReturns) {
  Promise<int> inner;
  Future<int> outer = MakeReadyFuture().Then([&] { return inner.GetFuture(); });
  EXPECT_FALSE(outer.ready());
  inner.SetValue(4);
  EXPECT_EQ(Outcome(std::move(outer)), 4);
}

TEST(Future, AnExceptionSkipsLaterContinuations) {
  auto last = MakeReadyFuture().Then([] { throw std::range_error("no"); }).Then([] { FAIL(); });
  EXPECT_THROW(Outcome(std::move(last)), std::range_error);
}

TEST(Future, LogsAnExceptionThatNobodySaw) {
  testing::internal::CaptureStderr();
  MakeReadyFuture().Then([] { throw std::range_error("overlooked"); });
  EXPECT_NE(testing::internal::GetCapturedStderr().find("overlooked"), std::string::npos);
}

TEST(Future, ADestroyedOrOverwrittenPromiseIsBroken) {
  EXPECT_THROW(Outcome([] { return Promise<int>().GetFuture(); }()), BrokenPromise);

  Promise<> promise;
  Future<> future = promise.GetFuture().Then([] { FAIL(); });
  promise = Promise<>();
  EXPECT_THROW(Outcome(std::move(future)), BrokenPromise);
}

TEST(Future, AContinuationMayDestroyThePromise) {
  auto promise = std::make_unique<Promise<int>>();
  promise->GetFuture().Then([&](int) { promise.reset(); });
  promise->SetValue(1);
  EXPECT_EQ(promise, nullptr);
}

TEST(Future, RunsEachContinuationOnceWhenTheValueRacesWithIt) {
  constexpr int kFutures = 20000;
  std::vector<Promise<int>> promises(kFutures);
  std::vector<Future<int>> futures;
  futures.reserve(kFutures);
  for (auto& promise : promises) futures.push_back(promise.GetFuture());
  std::atomic<int> sum = 0;
  std::thread producer([&] {
    for (auto& promise : promises) promise.SetValue(1);
  });
  for (auto& future : futures) std::move(future).Then([&](int n) { sum += n; });
  producer.join();
  EXPECT_EQ(sum, kFutures);
}

TEST(FutureDeathTest, MisuseIsNamed) {
  Promise<> promise;
  promise.SetValue();
  EXPECT_DEATH(promise.SetValue(), "already set");
  promise.GetFuture();
  EXPECT_DEATH(promise.GetFuture(), "has given its future");
  EXPECT_DEATH(Future<>().ready(), "Future is empty");
}

TEST(WhenAll, GivesTheValuesInOrderAndLeavesOutVoid) {
  Promise<int> first;
  auto joined = WhenAll(first.GetFuture(), MakeReadyFuture(), MakeReadyFuture(std::string("b")))
                    .Then([](int a, const std::string& b) { return std::to_string(a) + b; });
  EXPECT_FALSE(joined.ready());
  first.SetValue(1);
  EXPECT_EQ(Outcome(std::move(joined)), "1b");

  const Future<> nothing = WhenAll(MakeReadyFuture(), MakeReadyFuture());
  EXPECT_TRUE(nothing.ready());
}

TEST(WhenAll, KeepsTheOrderOfAVector) {
  Promise<int> late;
  std::vector<Future<int>> futures;
  futures.push_back(late.GetFuture());
  futures.push_back(MakeReadyFuture(2));
  auto all = WhenAll(std::move(futures));
  late.SetValue(1);
  EXPECT_EQ(Outcome(std::move(all)), (std::vector{1, 2}));
}

TEST(WhenAll, OfNothingIsReady) {
  EXPECT_TRUE(WhenAll().ready());
  EXPECT_TRUE(WhenAll(std::vector<Future<>>()).ready());
}

TEST(WhenAll, WaitsForTheRestAfterOneFails) {
  Promise<int> slow;
  auto all = WhenAll([] { return Promise<int>().GetFuture(); }(), slow.GetFuture());
  EXPECT_FALSE(all.ready());
  slow.SetValue(1);
  EXPECT_THROW(Outcome(std::move(all)), BrokenPromise);
}

}  // namespace
}  // namespace flare
