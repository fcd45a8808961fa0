// The parts of profiles and of the status page that a running server cannot be made to show.
#include <gtest/gtest.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <random>
#include <stop_token>
#include <string>
#include <thread>

#include "flare/admin/internal/inspect/history.h"
#include "flare/admin/internal/profiles/heap_profile.h"
#include "flare/fiber/internal/diagnosis/function_name.h"
#include "flare/fiber/internal/diagnosis/time_profiles.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/this_fiber.h"
#include "tests/fiber/fixture.h"

namespace flare::internal {
namespace {

using namespace std::chrono_literals;

TEST(FunctionName, IsWhatAReaderCallsIt) {
  EXPECT_EQ(FunctionNameOf("poll@@GLIBC_2.2.5"), "poll");
  EXPECT_EQ(FunctionNameOf("_ZNK4shop2Db5QueryB5cxx11Ei"), "shop::Db::Query");
  EXPECT_EQ(FunctionNameOf("_ZN4shop12_GLOBAL__N_15PriceEi.cold"), "shop::Price");
  EXPECT_EQ(FunctionNameOf("_ZSt3maxIiERKT_S2_S2_"), "std::max");
  EXPECT_EQ(FunctionNameOf("_ZZNK4Shop4SellEvENKUliE_clEi"), "Shop::Sell::{lambda#1}::operator()");
  EXPECT_EQ(FunctionNameOf("_ZNSolsEi"), "std::ostream::operator<<");
  EXPECT_EQ(FunctionNameOf("_ZNK3BoxIiEptEv"), "Box::operator->");
  EXPECT_EQ(FunctionNameOf("_Znwm"), "operator new");
  EXPECT_EQ(FunctionNameOf("Sort<int (*)(int)>"), "Sort");
}

TEST(Profile, KeepsItsTotalBeyondItsLimitOnStacks) {
  Profile profile;
  for (uintptr_t i = 0; i < 2 * Profile::kMaxStacks; ++i) profile.Add({"Shop", "", {i}}, {1, 3});
  int64_t total = 0;
  for (const auto& [stack, weight] : profile.stacks()) total += weight.amount;
  EXPECT_EQ(total, 6 * Profile::kMaxStacks);
  EXPECT_EQ(profile.stacks().size(), Profile::kMaxStacks + 1);
}

TEST(HeapProfile, SaysWhatItNeedsOfAnotherAllocator) {
  const Expected<Profile> profile = TakeHeapProfile({1s, {}});
  ASSERT_FALSE(profile);
  EXPECT_NE(profile.error().message().find("-ljemalloc"), std::string::npos);
}

TEST(CallSummary, HasPercentilesInOrderThatNeverExceedTheLongestCall) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    CallSummary summary;
    std::lognormal_distribution<double> latency(-12 + 0.015 * round, 0.01 * (round % 200 + 1));
    for (summary.calls = 0; summary.calls <= round % 150U; ++summary.calls) {
      const double seconds = latency(random);
      ++summary.latency_counts[BucketOf(seconds, kLatencyBounds)];
      summary.longest_s = std::max(summary.longest_s, seconds);
    }
    EXPECT_GT(summary.Percentile(0.5), 0);
    EXPECT_LE(summary.Percentile(0.5), summary.Percentile(0.99));
    EXPECT_LE(summary.Percentile(0.99), summary.longest_s);
    EXPECT_EQ(summary.Percentile(1), summary.longest_s);
  }
}

#if defined(__x86_64__)

int64_t SamplesIn(const Expected<Profile>& profile) {
  int64_t samples = 0;
  for (const auto& [stack, weight] : profile->stacks()) samples += weight.count;
  return samples;
}

// What a profiler that unwound in its signal handler would deadlock on, or crash in.
void Churn(int /*index*/) {
  dl_iterate_phdr([](dl_phdr_info*, size_t, void*) { return 0; }, nullptr);
  const std::string memory(1000, 'x');
  try {
    this_fiber::Yield();
    throw memory.size();
  } catch (size_t) {
    this_fiber::SleepFor(10us);
  }
}

TEST(TimeProfiles, AreSafeTogetherWhileFibersAndThreadsComeAndGo) {
  const fiber::TestScheduler scheduler(2);
  std::atomic<bool> stop{false};
  std::atomic<const TaskProfile*> owner{nullptr};
  Fiber fibers([&] {
    owner = CurrentTask()->owner();
    while (!stop) fiber::OnFibers(50, Churn);
  });
  const std::jthread threads([&] {
    while (!stop) std::thread(Churn, 0).join();
  });
  while (!owner) std::this_thread::yield();
  {
    const std::jthread cpu([] {
      for (int64_t samples = 0; samples < 30;) samples += SamplesIn(TakeCpuProfile({100ms, {}}));
    });
    for (int64_t samples = 0; samples < 500;) {
      const Expected<Profile> profile = TakeWallProfile({owner}, {100ms, {}});
      samples += SamplesIn(profile);
      for (const auto& [stack, weight] : profile->stacks()) {
        EXPECT_EQ(stack.origin, owner.load()->name());
      }
    }
  }
  stop = true;
  fibers.join();
}

TEST(TimeProfiles, LeaveTheProgramItsOwnSignalHandlerAndSaySo) {
  const fiber::TestScheduler scheduler(1);
  const sighandler_t own = [](int) {};
  std::signal(SIGURG, own);
  const Expected<Profile> profile = TakeCpuProfile({1s, {}});
  ASSERT_FALSE(profile);
  EXPECT_NE(profile.error().message().find("SIGURG"), std::string::npos);
  EXPECT_EQ(std::signal(SIGURG, SIG_DFL), own);
}

#endif

}  // namespace
}  // namespace flare::internal
