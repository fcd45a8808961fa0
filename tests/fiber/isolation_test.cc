// Work that takes every thread it can get delays no other kind. It goes on until the test has seen
// the other work get done, so a scheduler that lets that wait for it fails, however fast it is.
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "flare/fiber/internal/sched/callable_profile.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/shared_mutex.h"
#include "flare/fiber/this_fiber.h"
#include "flare/fiber/timer.h"
#include "tests/fiber/fixture.h"
#include "tests/fiber/with_spares.h"
#include "tests/support/no_more_threads.h"

namespace flare::internal {
namespace {

using namespace std::chrono_literals;
using test::Eventually;

constexpr int kSpares = 64;
constexpr int kMoreThanThreads = 200;

class Isolation : public WithSpares {
 protected:
  // Whether other work, known to be slow, starts, waits and goes on, several times over.
  bool OthersAreServed() {
    AwaitLooks(5);
    for (int i = 0; i < 5; ++i) {
      const auto done = std::make_shared<fiber::Latch>(1);
      Spawn(1, [done] {
        std::this_thread::sleep_for(100us);
        this_fiber::SleepFor(100us);
        done->count_down();
      });
      if (!done->wait_for(test::kPatience)) return false;
    }
    return true;
  }

  void Compute() {
    for (++computing_; !stop_.load(std::memory_order_relaxed);) {
    }
  }

  void TearDown() override {
    stop_ = true;
    Finish();
  }

  std::atomic<int> computing_{0};
  std::atomic<bool> stop_{false};
};

TEST_F(Isolation, FromWorkThatBlocks) {
  Start(2, kSpares);
  Spawn(kMoreThanThreads, [this] { gate_.Pass(); });
  ASSERT_TRUE(gate_.AwaitArrivals(kSpares / 2));
  EXPECT_TRUE(OthersAreServed());
}

TEST_F(Isolation, FromWorkThatComputes) {
  Start(1, kSpares);
  Spawn(kMoreThanThreads, [this] { Compute(); });
  ASSERT_TRUE(Eventually([this] { return computing_ >= 3; }));
  EXPECT_TRUE(OthersAreServed());
}

TEST_F(Isolation, OfANewCallFromEndlessOnesOfItsMethodThatWaitAndBlockInTurn) {
  Start(2, kSpares);
  fiber::Latch all_begun(kMoreThanThreads);
  std::atomic<int> rounds{0};
  const auto call = [&] {
    if (rounds > 0) stop_ = true;
    if (!stop_) all_begun.arrive_and_wait();
    for (; !stop_; ++rounds) {
      this_fiber::SleepFor(1ms);
      std::this_thread::sleep_for(50ms);
    }
  };
  Spawn(kMoreThanThreads, call);
  EXPECT_TRUE(Eventually([&] { return rounds > 2 * kMoreThanThreads; }));
  Spawn(1, call);
  EXPECT_TRUE(Eventually([this] { return stop_.load(); }));
  TearDown();
}

// All have begun, and proved fast, before the first blocks.
TEST_F(Isolation, FromWorkThatWaitsAndThenBlocks) {
  Start(2, kSpares);
  fiber::Latch all_begun(kMoreThanThreads);
  Spawn(kMoreThanThreads, [&] {
    all_begun.arrive_and_wait();
    gate_.Pass();
  });
  ASSERT_TRUE(gate_.AwaitArrivals(kSpares / 2));
  EXPECT_TRUE(OthersAreServed());
  Finish();
}

TEST_F(Isolation, FromChildrenAndTimersOfEveryKindThatBlock) {
  Start(2, kSpares);
  fiber::Latch timers(2 * kMoreThanThreads);
  Spawn(kMoreThanThreads, [&] {
    fiber::SetTimer(ReadSteadyClock(), [&] { gate_.Pass(), timers.count_down(); });
    fiber::SetTimer(ReadSteadyClock(), [&] { gate_.Pass(), timers.count_down(); });
    Fiber first([this] { gate_.Pass(); });
    Fiber second([this] { gate_.Pass(); });
    Fiber([this] { gate_.Pass(); }).join();
    first.join();
    second.join();
  });
  ASSERT_TRUE(gate_.AwaitArrivals(kSpares / 2));
  EXPECT_TRUE(OthersAreServed());
  Finish();
  timers.wait();
}

// As when the first call to need a cache makes it, with a timer that keeps it fresh for all.
TEST_F(Isolation, OfAPeriodicTimerFromTheWorkThatSetIt) {
  Start(2, kSpares);
  std::once_flag once;
  std::atomic<fiber::TimerId> timer{0};
  std::atomic<int> ticks{0};
  fiber::Latch all_begun(kMoreThanThreads + 1);
  Spawn(kMoreThanThreads, [&] {
    std::call_once(once, [&] { timer = fiber::SetTimer(1ms, [&] { ++ticks; }); });
    all_begun.count_down();
    all_begun.wait();
    this_fiber::Yield();
    gate_.Pass();
  });
  all_begun.arrive_and_wait();
  EXPECT_TRUE(gate_.AwaitArrivals(kSpares / 2));
  AwaitLooks(20);
  const int before = ticks;
  EXPECT_TRUE(Eventually([&] { return ticks > before + 100; }));
  Finish();
  fiber::KillTimerAndWait(timer);
}

TEST_F(Isolation, FromManyKindsThatBlock) {
  Start(2, 256);
  [this]<int... kKind>(std::integer_sequence<int, kKind...>) {
    (Spawn(kMoreThanThreads,
           [this, kind = std::integral_constant<int, kKind>()] {
             static_cast<void>(kind);
             gate_.Pass();
           }),
     ...);
  }
  (std::make_integer_sequence<int, 8>());
  ASSERT_TRUE(gate_.AwaitArrivals(200));
  EXPECT_TRUE(OthersAreServed());
}

TEST_F(Isolation, FromWorkThatQueuesForOneMutex) {
  Start(2, kSpares);
  std::mutex contended;
  std::unique_lock held(contended);
  Spawn(kMoreThanThreads, [&] { const std::lock_guard lock(contended); });
  EXPECT_TRUE(Eventually([this] { return counters().spare_workers >= kSpares / 2; }));
  EXPECT_TRUE(OthersAreServed());
  held.unlock();
  Finish();
}

// Each holds the lock across a wait, and hangs when it has let go.
template <class Mutex, class Lock>
struct LockThenHang {
  void operator()() const {
    {
      const Lock lock(*mutex);
      this_fiber::SleepFor(100us);
    }
    gate->Pass();
  }
  Mutex* mutex;
  test::Gate* gate;
};

TEST_F(Isolation, OfWorkThatSharesAFibersLockWithWorkThatHangs) {
  Start(2, kSpares);
  fiber::Mutex mutex;
  fiber::SharedMutex shared;
  Spawn(kMoreThanThreads,
        LockThenHang<fiber::Mutex, std::lock_guard<fiber::Mutex>>{&mutex, &gate_});
  Spawn(kMoreThanThreads,
        LockThenHang<fiber::SharedMutex, std::shared_lock<fiber::SharedMutex>>{&shared, &gate_});
  EXPECT_TRUE(gate_.AwaitArrivals(kSpares / 2));
  AwaitLooks(10);
  fiber::Latch done(1);
  Spawn(1, [&] {
    const std::lock_guard first(mutex);
    const std::lock_guard second(shared);
    done.count_down();
  });
  EXPECT_TRUE(done.wait_for(test::kPatience));
  Finish();
}

TEST_F(Isolation, WhenNoThreadCanBeMade) {
  Start(2, kSpares);
  const test::NoMoreThreads limit;
  Spawn(kMoreThanThreads, [this] { gate_.Pass(); });
  ASSERT_TRUE(Eventually([&] { return limit.refusals() > 0; }));
  EXPECT_TRUE(OthersAreServed());
}

TEST_F(Isolation, OfTheFrameworksOwnWorkWhenEveryThreadIsHeld) {
  Start(2, 0);
  Spawn(10, [this] { gate_.Pass(); });
  ASSERT_TRUE(gate_.AwaitArrivals(2));
  fiber::Latch done(1);
  Spawn(1, Essential([&] {
          this_fiber::SleepFor(1ms);
          done.count_down();
        }));
  EXPECT_TRUE(done.wait_for(test::kPatience));
  EXPECT_EQ(gate_.arrivals(), 2);
  Finish();
}

// As the flush of an HTTP/2 session queues its connection's strand.
TEST_F(Isolation, TheStewardKeepsNoTaskThatAFlushHasPosted) {
  struct Link final : Task {
    void Run() override { next ? Post(next) : void(ran = true); }
    Task* next = nullptr;
    std::atomic<bool> ran{false};
  };
  static Link flush;
  static Link strand;
  flush.next = &strand;
  strand.ran = false;
  Start(1, 0);
  Group& group = Scheduler::Get().group(0);
  Worker steward(group, group.crew().max_size());
  group.corked().Push(&flush, ReadSteadyClock());
  steward.RunEssentials();
  EXPECT_TRUE(Eventually([] { return strand.ran.load(); }));
}

// A built-in page runs the program's HTTP filters, so even essential work may never return.
void EndWhileTheStewardIsHeld() {
  test::Gate gate;
  {
    Placement placement;
    placement.groups.emplace_back().workers = 1;
    placement.usable_cpus = 1;
    SchedulerOptions options;
    options.max_spare_workers = 0;
    options.stall_report_threshold = {};  // A report's thread would be left behind too.
    const Scheduler scheduler(placement, options);
    Fiber([&] { gate.Pass(); }).detach();
    if (!gate.AwaitArrivals(1)) _exit(1);
    Fiber(Essential([&] { gate.Pass(); })).detach();
    if (!gate.AwaitArrivals(2)) _exit(2);
    alarm(60);
  }
  _exit(0);
}

TEST(StewardDeathTest, IsLeftBehindAtTheEndLikeAnyThreadThatIsHeld) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(EndWhileTheStewardIsHeld(), testing::ExitedWithCode(0), "leaving their threads");
}

// Those that block on a pool take all the threads that their kind may have, and the few that hold
// its connections need one to give them back.
class Pool : public Isolation {
 protected:
  static constexpr int kUsers = 1000;

  Pool() { Start(2, -1); }

  template <class F>
  void Borrow(F wait) {
    connections_.Take();
    wait();
    connections_.Give();
  }
  // The last thing that each user does.
  template <class F>
  void Use(F wait) {
    Borrow(wait);
    done_.count_down();
  }
  // The first holders wait until the limit is reached.
  void Query() {
    backend_.wait();
    this_fiber::SleepFor(10us);
  }

  void TearDown() override {
    EXPECT_TRUE(Eventually([this] { return counters().spare_workers >= 400; }));
    AwaitLooks(10);
    backend_.count_down();
    EXPECT_TRUE(done_.wait_for(test::kPatience));
    connections_.Give(kUsers);
    Finish();
  }

 private:
  class Connections {
   public:
    void Take() {
      std::unique_lock lock(mutex_);
      given_.wait(lock, [this] { return idle_ > 0; });
      --idle_;
    }
    void Give(int count = 1) {
      const std::lock_guard lock(mutex_);
      idle_ += count;
      count == 1 ? given_.notify_one() : given_.notify_all();
    }

   private:
    std::mutex mutex_;
    std::condition_variable given_;
    int idle_ = 2;
  };

  Connections connections_;
  fiber::Latch backend_{1};
  fiber::Latch done_{kUsers};
};

TEST_F(Pool, IsNotDeadlockedByAWaitOfItsHolders) {
  Spawn(kUsers, [this] { Use([this] { Query(); }); });
}

TEST_F(Pool, IsNotDeadlockedByCallsThatReachItInAnotherOrderThanTheyBegan) {
  const auto all_begun = std::make_shared<fiber::Latch>(kUsers);
  for (int i = 0; i < kUsers; ++i) {
    Spawn(1, [this, all_begun, i] {
      all_begun->arrive_and_wait();
      this_fiber::SleepFor(1ms + 10us * (i * 7919 % kUsers));
      Use([this] { Query(); });
    });
  }
}

TEST_F(Pool, IsNotDeadlockedByTheChildrenAndGrandchildrenOfOneCall) {
  Spawn(1, [this] {
    fiber::OnFibers(kUsers, [this](int) { Use([this] { Fiber([this] { Query(); }).join(); }); });
  });
}

TEST_F(Pool, IsNotDeadlockedByHoldersThatTookAShorterPath) {
  for (int i = 0; i < kUsers; ++i) {
    Spawn(1, [this, i] {
      if (i >= 10) this_fiber::SleepFor(5ms);
      Use([this] { Query(); });
    });
  }
}

// Like hits and misses of a cache, in a service that is behind.
TEST_F(Pool, IsNotDeadlockedByAMixtureOfShortAndLongPaths) {
  for (int i = 0; i < kUsers; ++i) {
    Spawn(1, [this, i] {
      if (i % 2) this_fiber::SleepFor(1ms + 100us * (i * 7919 % kUsers));
      Use([this] { Query(); });
    });
  }
}

TEST_F(Pool, IsNotDeadlockedByCallsThatWaitAnyNumberOfTimesBeforeIt) {
  for (int i = 0; i < kUsers; ++i) {
    Spawn(1, [this, i] {
      for (int waits = i * 7919 % 100; waits > 0; --waits) this_fiber::SleepFor(10ms);
      Use([this] { Query(); });
    });
  }
}

TEST_F(Pool, IsNotDeadlockedByHoldersThatComeBackForMore) {
  for (int i = 0; i < kUsers; ++i) {
    Spawn(1, [this, i] {
      for (int round = 0; round < 2; ++round) {
        if ((i >> round) % 2) this_fiber::SleepFor(5ms);
        Borrow([this] { Query(); });
      }
      Use([this] { Query(); });
    });
  }
}

TEST_F(Pool, IsNotDeadlockedByHoldersThatLoseTheirConnectionAndComeBackForMore) {
  Spawn(kUsers, [this] {
    const volatile int rounds = 2;  // Not unrolled, so that they wait at one place.
    for (int round = 0; round < rounds; ++round) {
      Borrow([this] { Query(); });
      std::this_thread::sleep_for(100us);
    }
    Use([this] { Query(); });
  });
}

// Neither their age nor their number of waits tells the holders from the rest.
TEST_F(Pool, IsNotDeadlockedByHoldersThatBeganLast) {
  const auto others_begun = std::make_shared<fiber::Latch>(kUsers - 2);
  const auto pool_empty = std::make_shared<fiber::Latch>(2);
  for (int i = 0; i < kUsers; ++i) {
    const bool holder = i >= kUsers - 2;
    if (holder) others_begun->wait();
    Spawn(1, [=, this] {
      if (!holder) {
        others_begun->count_down();
        pool_empty->wait();
      }
      Use([&] {
        if (holder) pool_empty->count_down();
        Query();
      });
    });
  }
}

TEST_F(Pool, IsNotDeadlockedByTheChildrenOfHoldersThatTookAShorterPath) {
  for (int i = 0; i < kUsers; ++i) {
    Spawn(1, [this, i] {
      if (i % 2) this_fiber::SleepFor(5ms);
      Use([this] { Fiber([this] { Query(); }).join(); });
    });
  }
}

}  // namespace
}  // namespace flare::internal
