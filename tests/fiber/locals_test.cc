#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "flare/base/internal/function.h"
#include "flare/fiber/async.h"
#include "flare/fiber/execution_local.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/fiber_local.h"
#include "flare/fiber/future.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "flare/fiber/timer.h"
#include "tests/fiber/fixture.h"

namespace flare::fiber {
namespace {

using namespace std::chrono_literals;

struct AtDestruction {
  ~AtDestruction() {
    if (run) run();
  }
  Function<void()> run;
};

// Runs `body` the way that a server runs a call: on a fiber that no Fiber started.
void InNewExecution(Function<void()> body) {
  Latch done(1);
  SetTimer(SteadyTime(), [&] {
    body();
    done.count_down();
  });
  done.wait();
}

using FiberLocalTest = OnTwoWorkers;

TEST_F(FiberLocalTest, GivesEachFiberAndThreadItsOwnAcrossWaits) {
  FiberLocal<int> local;
  Latch all_set(8);
  OnFibersAndThreads(8, [&](int index) {
    EXPECT_EQ(*local, 0);
    *local = index + 1;
    all_set.arrive_and_wait();
    EXPECT_EQ(*local, index + 1);
  });
}

TEST_F(FiberLocalTest, StartsAfreshOnAReusedStack) {
  FiberLocal<int> local;
  for (int i = 0; i < 20; ++i) {
    Fiber([&] { EXPECT_EQ((*local)++, 0); }).join();
    InNewExecution([&] { EXPECT_EQ((*local)++, 0); });
  }
}

TEST_F(FiberLocalTest, ANewVariableDoesNotInheritFromADeadOne) {
  Fiber([] {
    std::optional<FiberLocal<int>> local;
    *local.emplace() = 1;
    EXPECT_EQ(*local.emplace(), 0);
  }).join();
}

TEST_F(FiberLocalTest, DestructorsMayWaitAndUseOtherLocals) {
  FiberLocal<AtDestruction> first;
  FiberLocal<AtDestruction> second;
  FiberLocal<std::string> older;
  OnFibers(4, [&](int) {
    for (int host = 0; host < 3; ++host) {
      std::string seen;
      Latch destroyed(1);
      const auto body = [&] {
        *older = "intact";
        first->run = [&] {
          this_fiber::SleepFor(100us);
          seen = *older;
          second->run = [&] {
            this_fiber::Yield();
            destroyed.count_down();
          };
        };
      };
      if (host == 0) {
        Fiber(body).join();
        EXPECT_TRUE(destroyed.try_wait());
      } else if (host == 1) {
        InNewExecution(body);
      } else {
        std::thread(body).join();
      }
      destroyed.wait();
      EXPECT_EQ(seen, "intact");
    }
  });
}

using ExecutionLocalTest = OnTwoWorkers;

TEST_F(ExecutionLocalTest, FollowsACallIntoItsFibersAndNoFurther) {
  ExecutionLocal<int> trace;
  OnFibers(4, [&](int index) {
    InNewExecution([&] {
      EXPECT_EQ(*trace, 0);
      *trace = index + 1;
      Fiber([&] { EXPECT_EQ(BlockingGet(Async([&] { return *trace; })), index + 1); }).join();
    });
  });
}

TEST_F(ExecutionLocalTest, IsOneObjectWhenFibersRaceToMakeIt) {
  ExecutionLocal<std::atomic<int>> count;
  for (int i = 0; i < 200; ++i) {
    InNewExecution([&] {
      OnFibers(4, [&](int) { ++*count; });
      EXPECT_EQ(*count, 4);
    });
  }
}

TEST_F(ExecutionLocalTest, LivesUntilTheLastFiberEnds) {
  ExecutionLocal<AtDestruction> local;
  Latch may_end(1);
  Latch destroyed(1);
  InNewExecution([&] {
    local->run = [&] {
      this_fiber::Yield();
      destroyed.count_down();
    };
    Fiber([&] { may_end.wait(); }).detach();
  });
  EXPECT_FALSE(destroyed.wait_for(2ms));
  may_end.count_down();
  destroyed.wait();
}

TEST_F(ExecutionLocalTest, CostsACallNothingUntilItIsUsed) {
  InNewExecution([] {
    this_fiber::SleepFor(1us);
    EXPECT_EQ(internal::CurrentFiber()->locals, nullptr);
  });
}

}  // namespace
}  // namespace flare::fiber
