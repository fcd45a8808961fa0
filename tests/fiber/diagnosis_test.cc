// What an operator is told: stall reports, the census of fibers, and stack overflows.

#include <alloca.h>
#include <glog/logging.h>
#include <gtest/gtest.h>
#include <link.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#include "flare/base/internal/sanitizers.h"
#include "flare/base/internal/system_calls.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/internal/diagnosis/fiber_census.h"
#include "flare/fiber/internal/diagnosis/stack_sample.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/worker.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "tests/fiber/fixture.h"
#include "tests/support/eventually.h"

namespace flare::internal {
namespace {

using namespace std::chrono_literals;
using fiber::Latch;
using fiber::TestScheduler;

// Runs `body` on a fiber with a name, as a method's calls do.
class NamedFiber final : private Task {
 public:
  NamedFiber(const char* name, Function<void()> body)
      : Task(TaskProfile::Named(name)), body_(std::move(body)) {
    Post(this);
  }
  ~NamedFiber() { done_.wait(); }

 private:
  void Run() override {
    body_();
    done_.count_down();
  }

  Function<void()> body_;
  Latch done_{1};
};

// After a call, keeps the caller's frame on the stack.
void NoTailCall() { asm volatile(""); }

#if defined(__x86_64__)

// Blocks a thread in poll, which any signal would interrupt.
class SlowPeer {
 public:
  [[gnu::noinline]] void Await() {
    pollfd readable{fd_.get(), POLLIN, 0};
    EXPECT_EQ(poll(&readable, 1, -1), 1);
  }
  void Answer() { eventfd_write(fd_.get(), 1); }

 private:
  UniqueFd fd_{eventfd(0, EFD_CLOEXEC)};
};

[[gnu::noinline]] void QueryDatabase(SlowPeer& peer) {
  peer.Await();
  NoTailCall();
}

// Only its frame pointer leads to its caller.
[[gnu::noinline]] void QueryWithScratch(SlowPeer& peer, size_t bytes) {
  void* volatile scratch = alloca(bytes);
  std::fill_n(static_cast<char*>(scratch), bytes, 0);
  QueryDatabase(peer);
  NoTailCall();
}

[[gnu::noinline]] void HandleOrder(SlowPeer& peer) {
  const volatile size_t bytes = 200;
  QueryWithScratch(peer, bytes);
  NoTailCall();
}

[[gnu::noinline]] void Crunch(const std::atomic<bool>& stop) {
  while (!stop) continue;
}

[[gnu::noinline]] void HandleReport(const std::atomic<bool>& stop) {
  Crunch(stop);
  NoTailCall();
}

[[gnu::noinline]] void AwaitStock(Latch& stock) {
  stock.wait();
  NoTailCall();
}

testing::AssertionResult HasInOrder(const std::string& text,
                                    std::initializer_list<const char*> parts) {
  size_t at = 0;
  for (const char* part : parts) {
    at = text.find(part, at);
    if (at == std::string::npos) return testing::AssertionFailure() << part << " in " << text;
  }
  return testing::AssertionSuccess();
}

class StallReport : public testing::Test, private google::LogSink {
 protected:
  StallReport() { google::AddLogSink(this); }
  ~StallReport() override { google::RemoveLogSink(this); }

  // The first line that reports on a fiber whose name starts with "Shop.".
  const std::string& AwaitLine() {
    logged_.wait();
    return line_;
  }

  static Scheduler ImpatientScheduler() {
    Placement placement;
    placement.groups.emplace_back().workers = 1;
    placement.usable_cpus = 1;
    SchedulerOptions options;
    options.stall_report_threshold = 100ms;
    return Scheduler(placement, options);
  }

 private:
  void send(google::LogSeverity, const char*, const char*, int, const google::LogMessageTime&,
            const char* message, size_t size) override {
    if (!std::string_view(message, size).starts_with("Shop.") || taken_.exchange(true)) return;
    line_.assign(message, size);
    logged_.count_down();
  }

  std::atomic<bool> taken_{false};
  std::string line_;
  Latch logged_{1};
};

TEST_F(StallReport, NamesABlockedMethodAndItsStackWithoutInterruptingIt) {
  const Scheduler scheduler = ImpatientScheduler();
  SlowPeer peer;
  const NamedFiber call("Shop.Order", [&] { HandleOrder(peer); });
  EXPECT_TRUE(HasInOrder(AwaitLine(), {"Shop.Order has held its worker", "blocked in", "Await",
                                       "QueryDatabase", "QueryWithScratch", "HandleOrder"}));
  peer.Answer();
}

TEST_F(StallReport, NamesAComputingMethodAndItsStack) {
  const Scheduler scheduler = ImpatientScheduler();
  std::atomic<bool> stop{false};
  const NamedFiber call("Shop.Report", [&] { HandleReport(stop); });
  EXPECT_TRUE(HasInOrder(AwaitLine(), {"Shop.Report", "computing in", "Crunch", "HandleReport"}));
  stop = true;
}

TEST_F(StallReport, ThatWaitsForTheHandlersLockDoesNotStopTheMonitor) {
  const Scheduler scheduler = ImpatientScheduler();
  struct Visit {
    SlowPeer peer;
    Latch locked{1};
  } visit;
  const auto hold_loader_lock = [](dl_phdr_info*, size_t, void* data) {
    static_cast<Visit*>(data)->locked.count_down();
    static_cast<Visit*>(data)->peer.Await();
    return 1;
  };
  const SteadyTime began = ReadSteadyClock();
  const NamedFiber call("Shop.Load", [&] { dl_iterate_phdr(hold_loader_lock, &visit); });
  visit.locked.wait();
  // Past the threshold and the limit on reports, the monitor still looks, again and again.
  while (ReadSteadyClock() < began + 1200ms) {
    const uint64_t looks = scheduler.ReadCounters().monitor_looks;
    EXPECT_TRUE(test::Eventually([&] { return scheduler.ReadCounters().monitor_looks > looks; }));
  }
  visit.peer.Answer();
}

TEST(SampleThread, NeverCutsASleepShort) {
  std::atomic<pid_t> id{0};
  std::jthread subject([&](const std::stop_token& stop) {
    id = gettid();
    fiber::Jitter jitter(1);
    while (!stop.stop_requested()) {
      const SteadyTime until = TimeAfter(100 * jitter.Next());
      while (ReadSteadyClock() < until) continue;
      for (int i = 0; i < 10; ++i) {
        const timespec nap{0, 2 * jitter.Next().count()};
        ASSERT_EQ(nanosleep(&nap, nullptr), 0);
      }
    }
  });
  while (id == 0) std::this_thread::yield();
  for (int asleep = 0, computing = 0; asleep < 50 || computing < 20;) {
    const auto sample = SampleThread(id, TimeAfter(30s));
    if (!sample) FAIL() << "no sample";
    ++(sample->asleep ? asleep : computing);
  }
}

// Taking a sample makes the thread read its stack, and so wait for whoever changes the mappings.
TEST(SampleThread, DoesNotTakeItsOwnDisturbanceForABlock) {
  if (FLARE_INTERNAL_TSAN) GTEST_SKIP() << "TSan makes system calls of its own on that thread";
  std::atomic<pid_t> id{0};
  std::atomic<bool> stop{false};
  const std::jthread subject([&] {
    id = gettid();
    Crunch(stop);
  });
  const std::jthread mapper([](const std::stop_token& done) {
    constexpr size_t kBytes = 1 << 20;
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void* pages = mmap(nullptr, kBytes, PROT_WRITE, kFlags, -1, 0);
    for (bool writable = false; !done.stop_requested(); writable = !writable)
      mprotect(pages, kBytes, writable ? PROT_WRITE : PROT_READ);
    munmap(pages, kBytes);
  });
  while (id == 0) std::this_thread::yield();
  for (int i = 0; i < 300; ++i) {
    const auto sample = SampleThread(id, TimeAfter(30s));
    EXPECT_TRUE(sample && !sample->in_system_call);
  }
  stop = true;
}

std::string Describe(const FiberCohort& cohort) {
  std::string text = std::to_string(cohort.count) + " " + cohort.name;
  for (const std::string& function : cohort.stack) text += " " + function;
  return text;
}

TEST(FiberCensus, GroupsWaitingFibersAndShowsBlockedOnes) {
  const TestScheduler scheduler(1);
  Latch began(100);
  Latch stock(1);
  SlowPeer peer;
  std::vector<std::unique_ptr<NamedFiber>> calls;
  calls.reserve(101);
  for (int i = 0; i < 100; ++i) {
    calls.push_back(std::make_unique<NamedFiber>("Shop.Reserve", [&] {
      began.count_down();
      AwaitStock(stock);
    }));
  }
  began.wait();  // The next one takes the only worker.
  calls.push_back(std::make_unique<NamedFiber>("Shop.Order", [&] { HandleOrder(peer); }));

  std::vector<FiberCohort> census;
  EXPECT_TRUE(test::Eventually([&] {
    census = TakeFiberCensus();
    return census.size() == 2 && census[0].count == 100 &&
           census[1].state == FiberCohort::State::kBlocked &&
           HasInOrder(Describe(census[1]), {"poll"});
  }));
  census.resize(2);
  EXPECT_EQ(census[0].state, FiberCohort::State::kSuspended);
  EXPECT_TRUE(HasInOrder(Describe(census[0]), {"100 Shop.Reserve", "AwaitStock", "NamedFiber"}));
  EXPECT_TRUE(HasInOrder(Describe(census[1]), {"1 Shop.Order", "QueryDatabase", "HandleOrder"}));
  peer.Answer();
  stock.count_down();
}

TEST(FiberCensus, IsSafeWhileFibersComeAndGo) {
  const TestScheduler scheduler(2);
  std::atomic<bool> stop{false};
  const NamedFiber churn("Churn", [&] {
    while (!stop) fiber::OnFibers(20, [](int) { this_fiber::Yield(); });
  });
  const NamedFiber page("Page", [&] {
    for (int i = 0; i < 5; ++i) {
      const std::vector<FiberCohort> census = TakeFiberCensus();
      EXPECT_EQ(std::count_if(census.begin(), census.end(),
                              [](const FiberCohort& cohort) { return cohort.name == "Page"; }),
                1);
    }
    stop = true;
  });
}

#endif

// Comes back only once it has been below `limit`. Its frames are small, and written all over.
[[gnu::noinline]] void Descend(const char* limit) {
  volatile char filler[64];
  for (volatile char& byte : filler) byte = 1;
  if (static_cast<char*>(__builtin_frame_address(0)) > limit) Descend(limit);
  NoTailCall();
}

const Stack& OwnStack() { return Worker::Current()->fiber()->stack(); }

enum class Kernel { kThisOne, kWithoutGuardMarkers };

// Runs `overflow` on a fiber that has waited while `others` more fibers began.
void Overflow(Kernel kernel, void (*overflow)(), int others = 4) {
  static SystemCalls calls;
  if (kernel == Kernel::kWithoutGuardMarkers) calls.madvise = [](void*, size_t, int) { return -1; };
  const ScopedSystemCalls seam(&calls);
  const TestScheduler scheduler(1);
  Latch began(others);
  Latch done(1);
  const NamedFiber call("Shop.Deep", [&] {
    for (int i = 0; i < others; ++i) {
      Fiber([&] {
        began.count_down();
        done.wait();
      }).detach();
    }
    began.wait();
    overflow();
    _exit(0);
  });
}

void Recurse() { Descend(OwnStack().bottom - 1024); }

// What a function that was built without stack probes does with a frame of almost 1 MiB, when the
// stack is all but full: it moves the stack pointer, and writes there.
void WriteFarBelow() {
  [[maybe_unused]] char* const far = OwnStack().bottom - (1 << 20) + 64;
#if defined(__x86_64__)
  asm volatile("xchg %0, %%rsp; movb $1, (%%rsp); xchg %0, %%rsp" : : "r"(far) : "memory");
#else
  Recurse();
#endif
}

class StackOverflowDeathTest : public testing::Test {
 protected:
  StackOverflowDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  static constexpr const char* kAdvice =
      "stack overflow in Shop.Deep: .* [0-9]+ KiB. Raise --flare_fiber_stack_size";
};

TEST_F(StackOverflowDeathTest, IsNamedOnAnyKernel) {
  EXPECT_DEATH(Overflow(Kernel::kThisOne, Recurse), kAdvice);
  EXPECT_DEATH(Overflow(Kernel::kWithoutGuardMarkers, Recurse), kAdvice);
}

TEST_F(StackOverflowDeathTest, IsNamedInALibraryWithoutProbes) {
  EXPECT_DEATH(Overflow(Kernel::kThisOne, WriteFarBelow), kAdvice);
  EXPECT_DEATH(Overflow(Kernel::kWithoutGuardMarkers, WriteFarBelow), kAdvice);
}

TEST_F(StackOverflowDeathTest, IsNamedAmongMoreFibersThanTheKernelHasMappingsFor) {
  if (FLARE_INTERNAL_TSAN) GTEST_SKIP() << "TSan cannot follow so many fibers";
  EXPECT_DEATH(Overflow(Kernel::kWithoutGuardMarkers, WriteFarBelow, 40'000), kAdvice);
}

// If `target` is below, makes one frame that reaches it, and writes only to that end of the frame.
[[gnu::noinline]] void LeapTo(const char* target) {
  const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto there = reinterpret_cast<uintptr_t>(target);
  if (here > there) *static_cast<volatile char*>(alloca(here - there)) = 1;
}

// Of two fibers, the one whose stack lies higher leaps into the unused part of the other's.
void LeapIntoAnotherStack() {
  const auto unused_part = [] { return OwnStack().bottom + 32 * 1024; };
  const TestScheduler scheduler(1);
  const NamedFiber outer("Shop.Deep", [&] {
    const char* const in_outer = unused_part();
    const char* in_inner = nullptr;
    {
      const NamedFiber inner("Shop.Deep", [&] {
        in_inner = unused_part();
        LeapTo(in_outer);
      });
    }
    LeapTo(in_inner);
  });
}

TEST_F(StackOverflowDeathTest, IsNamedWhenOneFrameIsLargerThanTheGuard) {
#if defined(__clang__) && !defined(__x86_64__)
  GTEST_SKIP() << "Clang may have no stack probes here";
#endif
  EXPECT_DEATH(LeapIntoAnotherStack(), kAdvice);
}

void FaultOnAFiber() {
  void* page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const TestScheduler scheduler(1);
  const NamedFiber call("Shop.Wild", [&] { *static_cast<volatile char*>(page) = 1; });
}

TEST_F(StackOverflowDeathTest, IsNotBlamedForOtherFaults) {
  const auto fault_with = [](void (*handler)(int)) {
    std::signal(SIGSEGV, handler);
    FaultOnAFiber();
  };
  EXPECT_EXIT(fault_with([](int) { _exit(42); }), testing::ExitedWithCode(42), "");
  EXPECT_EXIT(fault_with(SIG_DFL), testing::KilledBySignal(SIGSEGV), "");
}

}  // namespace
}  // namespace flare::internal
