// A fiber that holds a thread's lock, or is in a PinnedRegion, keeps its thread across a wait.
// Otherwise the next fiber on that thread would block on the lock for ever, or enter a recursive
// one.
#include "flare/fiber/internal/context/thread_ties.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <mutex>
#include <ostream>
#include <shared_mutex>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tuple>

#include "flare/base/internal/metric_report.h"
#include "flare/base/internal/sanitizers.h"
#include "flare/base/internal/thread_local.h"
#include "flare/fiber/internal/context/migration.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/pinned_region.h"
#include "flare/fiber/this_fiber.h"
#include "tests/fiber/fixture.h"
#include "tests/fiber/with_spares.h"

namespace flare::internal {
namespace {

using namespace std::chrono_literals;
using fiber::OnFibers;
using fiber::PinnedRegion;
using test::kPatience;

constexpr int kFibers = 24;
constexpr int kDefaultSpares = -1;

void Sleep() { this_fiber::SleepFor(200us); }

void AwaitFiberMutex() {
  fiber::Mutex mutex;
  fiber::Latch taken(1);
  Fiber holder([&] {
    const std::lock_guard lock(mutex);
    taken.count_down();
    Sleep();
  });
  taken.wait();
  { const std::lock_guard lock(mutex); }
  holder.join();
}

void AwaitLatch() {
  fiber::Latch latch(1);
  Fiber([&latch] { latch.count_down(); }).detach();
  latch.wait();
}

void JoinChild() { Fiber(Sleep).join(); }

struct WayToWait {
  friend void PrintTo(const WayToWait& way, std::ostream* out) { *out << way.name; }

  const char* name;
  void (*wait)();
};

constexpr WayToWait kWaysToWait[] = {{"SleepFor", Sleep},
                                     {"Yield", this_fiber::Yield},
                                     {"FiberMutex", AwaitFiberMutex},
                                     {"Latch", AwaitLatch},
                                     {"Join", JoinChild}};

// Opaque, so that the compiler cannot keep one thread's address across a wait.
FLARE_INTERNAL_OPAQUE int& ThreadsOwnNumber() {
  thread_local int number = 0;
  NotPure();
  return number;
}

// Of all methods.
double WaitsUnderLock() {
  std::istringstream report(MetricReport::OfProcess().ToText());
  double total = 0;
  for (std::string line; std::getline(report, line);) {
    if (line.starts_with("flare_waits_under_lock_total{")) {
      total += std::stod(line.substr(line.rfind(' ')));
    }
  }
  return total;
}

// Each test runs for each way to wait, on one worker and on two.
class AcrossAWait : public WithSpares,
                    public testing::WithParamInterface<std::tuple<WayToWait, int>> {
 protected:
  void SetUp() override { Start(std::get<int>(GetParam()), kDefaultSpares); }

  static void Wait() { std::get<WayToWait>(GetParam()).wait(); }

  static void WaitOnThisThread() {
    const pid_t thread = gettid();
    Wait();
    EXPECT_EQ(gettid(), thread);
  }

  // The body of a critical section.
  void WaitAlone() {
    EXPECT_EQ(++holders_, 1);
    WaitOnThisThread();
    ++sections_;
    --holders_;
  }

  std::atomic<int> holders_{0};
  int sections_ = 0;  // Guarded by the lock under test.
};

INSTANTIATE_TEST_SUITE_P(ThreadTies, AcrossAWait,
                         testing::Combine(testing::ValuesIn(kWaysToWait), testing::Values(1, 2)),
                         [](const auto& test) {
                           return std::get<WayToWait>(test.param).name + std::string("On") +
                                  std::to_string(std::get<int>(test.param));
                         });

TEST_P(AcrossAWait, MutexHasOneHolder) {
  std::mutex mutex;
  OnFibers(kFibers, [&](int) {
    const std::lock_guard lock(mutex);
    WaitAlone();
  });
  EXPECT_EQ(sections_, kFibers);
}

TEST_P(AcrossAWait, TimedMutexHasOneHolderHoweverItIsTaken) {
  std::timed_mutex mutex;
  OnFibers(kFibers, [&](int i) {
    if (i % 3 == 0) {
      while (!mutex.try_lock()) Sleep();
    } else if (i % 3 == 1 && !FLARE_INTERNAL_TSAN) {  // It does not know pthread_mutex_clocklock.
      ASSERT_TRUE(mutex.try_lock_for(kPatience));
    } else {
      ASSERT_TRUE(mutex.try_lock_until(std::chrono::system_clock::now() + kPatience));
    }
    WaitAlone();
    mutex.unlock();
  });
  EXPECT_EQ(sections_, kFibers);
}

TEST_P(AcrossAWait, RecursiveMutexHasOneHolder) {
  std::recursive_mutex mutex;
  OnFibers(kFibers, [&](int) {
    const std::lock_guard outer(mutex);
    {
      const std::lock_guard inner(mutex);
      WaitAlone();
    }
    WaitAlone();
  });
  EXPECT_EQ(sections_, 2 * kFibers);
}

TEST_P(AcrossAWait, SharedMutexHasReadersOrOneWriter) {
  std::shared_mutex mutex;
  std::atomic<int> readers{0};
  OnFibers(kFibers, [&](int i) {
    if (i % 3 == 0) {
      const std::lock_guard lock(mutex);
      WaitAlone();
      EXPECT_EQ(readers, 0);
    } else {
      const std::shared_lock lock(mutex);
      ++readers;
      WaitOnThisThread();
      EXPECT_EQ(holders_, 0);
      --readers;
    }
  });
  EXPECT_EQ(sections_, kFibers / 3);
}

// A local static that can be used once more: its initialiser ends by throwing.
TEST_P(AcrossAWait, LocalStaticHasOneInitialiserAtATime) {
  if (FLARE_INTERNAL_TSAN) GTEST_SKIP() << "ThreadSanitizer keeps its own guards";
  const auto initialise = [this]() -> int {
    WaitAlone();
    throw std::runtime_error("not this time");
  };
  const auto use = [&] { [[maybe_unused]] static const int value = initialise(); };
  OnFibers(kFibers, [&](int) {
    EXPECT_THROW(use(), std::runtime_error);
    EXPECT_FALSE(TiesOfThisThread().any());
  });
  EXPECT_EQ(sections_, kFibers);
}

TEST_P(AcrossAWait, CallOnceCallsOnce) {
  std::once_flag once;
  OnFibers(kFibers, [&](int) {
    std::call_once(once, [this] { WaitAlone(); });
    EXPECT_EQ(sections_, 1);
    EXPECT_FALSE(TiesOfThisThread().any());
  });
}

TEST_P(AcrossAWait, CallOnceThatThrowsLetsTheNextCallerTry) {
  if (FLARE_INTERNAL_TSAN) GTEST_SKIP() << "its pthread_once hangs after a throw, on threads too";
  constexpr int kFailures = 3;
  std::once_flag once;
  std::atomic<int> caught{0};
  OnFibers(kFibers, [&](int) {
    try {
      std::call_once(once, [this] {
        WaitAlone();
        if (sections_ <= kFailures) throw std::runtime_error("not this time");
      });
    } catch (const std::runtime_error&) {
      ++caught;
    }
    EXPECT_FALSE(TiesOfThisThread().any());
  });
  EXPECT_EQ(caught, kFailures);
  EXPECT_EQ(sections_, kFailures + 1);
}

TEST_P(AcrossAWait, MutexOfALoadedLibraryHasOneHolder) {
  for (const char* path : {LOCKING_LIBRARY, LOCKING_LIBRARY_WITH_FLARE}) {
    void* const library = dlopen(path, RTLD_NOW);
    ASSERT_NE(library, nullptr) << path;
    const auto call_under_lock =
        reinterpret_cast<void (*)(void (*)(void*), void*)>(dlsym(library, "CallUnderLock"));
    ASSERT_NE(call_under_lock, nullptr);
    auto body = [this] { WaitAlone(); };
    OnFibers(kFibers, [&](int) {
      call_under_lock([](void* argument) { (*static_cast<decltype(body)*>(argument))(); }, &body);
      EXPECT_FALSE(TiesOfThisThread().any());
    });
    dlclose(library);
  }
  EXPECT_EQ(sections_, 2 * kFibers);
}

TEST_P(AcrossAWait, PinnedRegionKeepsTheThreadAndItsLocals) {
  OnFibers(kFibers, [](int i) {
    const PinnedRegion outer;
    ThreadsOwnNumber() = i;
    {
      const PinnedRegion inner;
      WaitOnThisThread();
    }
    WaitOnThisThread();
    EXPECT_EQ(ThreadsOwnNumber(), i);
  });
}

TEST_P(AcrossAWait, TiedFiberKeepsItsErrno) {
  OnFibers(kFibers, [](int) {
    std::mutex mutex;
    const std::lock_guard lock(mutex);
    errno = EDOM;
    Wait();
    EXPECT_EQ(errno, EDOM);
  });
}

class Ties : public WithSpares {
 protected:
  void TearDown() override {
    Finish();
    scheduler_.reset();
    migrate_at_every_wait = false;
  }

  // With one worker and no spare, the child can run only if the caller gives up its thread.
  static bool GivesUpItsThread() {
    Fiber child([] {});
    if (child.try_join_for(kPatience)) return true;
    child.detach();
    return false;
  }
};

TEST_F(Ties, SeeTheLocksOfThisProgram) { EXPECT_TRUE(AllLocksAreCounted()); }

TEST_F(Ties, LetALocalStaticBeInitialisedOnce) {
  if (FLARE_INTERNAL_TSAN) GTEST_SKIP() << "ThreadSanitizer keeps its own guards";
  Start(1, kDefaultSpares);
  static std::atomic<int> initialisers{0};
  OnFibers(kFibers, [](int) {
    static const int value = [] {
      const pid_t thread = gettid();
      for (const WayToWait& way : kWaysToWait) way.wait();
      EXPECT_EQ(gettid(), thread);
      return ++initialisers;
    }();
    EXPECT_EQ(value, 1);
    EXPECT_FALSE(TiesOfThisThread().any());
  });
}

TEST_F(Ties, LetAFiberYieldUntilAnotherHasRun) {
  Start(1, kDefaultSpares);
  std::atomic<bool> ran{false};
  OnFibers(1, [&](int) {
    std::mutex mutex;
    const std::lock_guard lock(mutex);
    Fiber other([&] { ran = true; });
    while (!ran) this_fiber::Yield();
    other.join();
  });
}

TEST_F(Ties, HoldAgainstDebugMigration) {
  migrate_at_every_wait = true;
  Start(2, kDefaultSpares);
  OnFibers(4, [](int i) {
    const PinnedRegion outer;
    const pid_t thread = gettid();
    ThreadsOwnNumber() = i;
    for (const WayToWait& way : kWaysToWait) {
      {
        const PinnedRegion inner;
        way.wait();
      }
      way.wait();
      EXPECT_EQ(gettid(), thread) << way.name;
      EXPECT_EQ(ThreadsOwnNumber(), i) << way.name;
    }
  });
}

TEST_F(Ties, EndWithTheLockOrTheRegion) {
  Start(1, /*spares=*/0);
  OnFibers(1, [](int) {
    std::mutex mutex;
    std::recursive_mutex recursive;
    std::shared_mutex shared;
    { const std::lock_guard lock(mutex); }
    EXPECT_TRUE(GivesUpItsThread());
    {
      const std::lock_guard outer(recursive);
      const std::lock_guard inner(recursive);
    }
    EXPECT_TRUE(GivesUpItsThread());
    { const std::shared_lock lock(shared); }
    EXPECT_TRUE(GivesUpItsThread());
    { const std::lock_guard lock(shared); }
    EXPECT_TRUE(GivesUpItsThread());
    {
      const PinnedRegion outer;
      const PinnedRegion inner;
    }
    EXPECT_TRUE(GivesUpItsThread());
  });
}

TEST_F(Ties, DoNotComeFromAFailedAttemptToLock) {
  Start(1, /*spares=*/0);
  std::timed_mutex mutex;
  const std::lock_guard lock(mutex);
  OnFibers(1, [&](int) {
    EXPECT_FALSE(mutex.try_lock());
    EXPECT_FALSE(mutex.try_lock_for(1us));
    EXPECT_TRUE(GivesUpItsThread());
  });
}

// Yield is the one wait that never finds that it need not wait.
TEST_F(Ties, AreCountedForALockAndNotForARegion) {
  Start(1, kDefaultSpares);
  const double before = WaitsUnderLock();
  std::mutex mutex;
  OnFibers(1, [&](int) {
    {
      const PinnedRegion region;
      this_fiber::Yield();
      Sleep();
    }
    { const std::lock_guard lock(mutex); }
    this_fiber::Yield();
  });
  EXPECT_EQ(WaitsUnderLock(), before);

  fiber::Latch seen(1);
  Spawn(1, [&] {
    const std::lock_guard lock(mutex);
    this_fiber::Yield();
    seen.wait();
  });
  EXPECT_TRUE(test::Eventually([&] { return WaitsUnderLock() == before + 2; }));
  seen.count_down();
  Finish();
  EXPECT_EQ(WaitsUnderLock(), before + 2);
}

}  // namespace
}  // namespace flare::internal
