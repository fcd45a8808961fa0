// What a fiber's stack holds, and what it costs.

#include <alloca.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "flare/base/internal/sanitizers.h"
#include "flare/base/internal/system_calls.h"
#include "flare/fiber/internal/context/stack_allocator.h"
#include "flare/fiber/internal/placement/address_space.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "tests/fiber/fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"

namespace flare::internal {
namespace {

using fiber::Latch;
using fiber::OnFibers;
using fiber::TestScheduler;

constexpr size_t kMiB = size_t{1} << 20;
constexpr bool kSanitized = FLARE_INTERNAL_ASAN || FLARE_INTERNAL_TSAN;

Stack OwnStack() { return Worker::Current()->fiber()->stack(); }

size_t ResidentBytes(char* from, size_t bytes) {
  std::vector<unsigned char> pages(bytes / getpagesize());
  if (mincore(from, bytes, pages.data()) != 0) return 0;  // It is no longer mapped.
  return std::ranges::count_if(pages, [](unsigned char page) { return page & 1; }) * getpagesize();
}

// Of a line of /proc/self/status.
size_t StatusBytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) continue;
  size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

[[gnu::noinline]] void FillFrame(size_t bytes, char with) {
  void* frame = memset(alloca(bytes), with, bytes);
  asm volatile("" : : "r"(frame) : "memory");
}

TEST(FiberStacks, HoldWhatAThreadsDoes) {
  const TestScheduler scheduler(1);
  Latch all_began(70);  // Some from every place in a slab.
  OnFibers(70, [&](int i) {
    all_began.arrive_and_wait();
    EXPECT_GE(OwnStack().size, 8 * kMiB);
    if (i % 23 == 0) FillFrame(8 * kMiB - 32 * 1024, 1);
  });
}

TEST(FiberStacks, OfAnySizeKeepAGapBetweenThem) {
  for (const size_t bytes : {size_t{16'384}, size_t{200'000}, kMiB, 8 * kMiB, 9 * kMiB}) {
    StackAllocator allocator(bytes);
    std::vector<Stack> stacks(150);
    std::ranges::generate(stacks, [&] { return allocator.Allocate().value(); });
    std::ranges::sort(stacks, {}, &Stack::bottom);
    for (size_t i = 1; i < stacks.size(); ++i) {
      ASSERT_GE(stacks[i].size, bytes);
      ASSERT_GE(stacks[i].gap, kMiB);
      ASSERT_GE(stacks[i].bottom - stacks[i].gap, stacks[i - 1].top());
    }
  }
}

TEST(FiberStacks, CostOnePageAndOnePageTableWhileTheyWait) {
  if (kSanitized) GTEST_SKIP() << "the shadow memory would count too";
  constexpr int kFibers = 5000;
  const TestScheduler scheduler(1);
  const auto cost = [] { return StatusBytes("RssAnon:") + StatusBytes("VmPTE:"); };
  const size_t before = cost();
  Latch all_began(kFibers);
  Latch measured(1);
  std::jthread waiting([&] {
    OnFibers(kFibers, [&](int) {
      all_began.count_down();
      measured.wait();
    });
  });
  all_began.wait();
  EXPECT_LT((cost() - before) / kFibers, 2.25 * getpagesize());
  measured.count_down();
}

TEST(FiberStacks, AreTrimmedAfterADeepTask) {
  const TestScheduler scheduler(1);
  for (const char with : {1, 0}) {
    Stack stack{};
    Fiber([&] {
      stack = OwnStack();
      FillFrame(7 * kMiB, with);
      this_fiber::Yield();
      EXPECT_GE(ResidentBytes(stack.bottom, stack.size), 7 * kMiB);
      // However fast page faults are here, the task has taken long enough to be asked about.
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }).join();
    EXPECT_TRUE(test::Eventually([&] {
      return ResidentBytes(stack.bottom, stack.size) <= Stack::kShallowBytes + getpagesize();
    }));
  }
}

TEST(FiberStacks, AreLeftAloneAfterAShallowTask) {
  static std::atomic<int> trims = 0;
  static SystemCalls calls;
  calls.madvise = [](void* from, size_t bytes, int advice) {
    trims += advice == MADV_DONTNEED;
    return madvise(from, bytes, advice);
  };
  const ScopedSystemCalls seam(&calls);
  const TestScheduler scheduler(1);
  for (int i = 0; i < 10; ++i) {
    Fiber([] {
      FillFrame(Stack::kShallowBytes / 2, 1);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }).join();
  }
  EXPECT_EQ(trims, 0);
}

TEST(FiberStacks, GoBackToTheKernelAfterABurst) {
  constexpr int kBurst = 500;
  constexpr int kKeptAtMost = 64;  // By the pool and the worker.
  const TestScheduler scheduler(1);
  const size_t page = getpagesize();
  std::vector<char*> tops(kBurst);
  const auto resident = [&] {
    return std::ranges::count_if(tops, [&](char* top) { return ResidentBytes(top - page, page); });
  };
  const auto mapped = [&] {
    return std::ranges::count_if(tops,
                                 [&](char* top) { return !msync(top - page, page, MS_ASYNC); });
  };

  int begun = 0;
  Latch all_began(kBurst);
  OnFibers(kBurst, [&](int i) {
    tops[i] = OwnStack().top();
    if (++begun == kBurst) {
      EXPECT_EQ(resident(), kBurst);
    }
    all_began.arrive_and_wait();
  });
  EXPECT_TRUE(test::Eventually([&] { return resident() <= kKeptAtMost; }));
  EXPECT_TRUE(test::Eventually([&] { return mapped() <= kBurst / 2; }));  // With page tables.
}

TEST(FiberStacks, WithoutGuardMarkersLeaveTheProgramHalfOfItsMappings) {
  if (FLARE_INTERNAL_TSAN) GTEST_SKIP() << "TSan cannot follow so many fibers";
  constexpr int kFibers = 40'000;
  static SystemCalls calls;
  calls.madvise = [](void*, size_t, int) { return -1; };
  const ScopedSystemCalls seam(&calls);
  const TestScheduler scheduler(2);
  std::atomic<int> begun = 0;
  Latch all_began(kFibers);
  OnFibers(kFibers, [&](int) {
    if (++begun == kFibers) {
      long allowed = 0;
      std::ifstream("/proc/sys/vm/max_map_count") >> allowed;
      std::ifstream maps("/proc/self/maps");
      EXPECT_LT(std::count(std::istreambuf_iterator(maps), {}, '\n'), allowed / 2 + 2000);
    }
    all_began.arrive_and_wait();
  });
}

// Stands for a call: it can be refused, and it waits for a fiber that cannot.
class Call final : public Task {
 public:
  struct Tally {
    Latch decided;
    Latch go_on{1};
    std::atomic<int> refused = 0;
    std::atomic<int> finished = 0;
  };

  explicit Call(Tally& tally) : Task(TaskProfile::Named("call")), tally_(tally) { Post(this); }

 private:
  void Run() override {
    tally_.decided.count_down();
    tally_.go_on.wait();
    Fiber([] {}).join();
    ++tally_.finished;
  }
  bool GiveUp() override {
    ++tally_.refused;
    tally_.decided.count_down();
    return true;
  }

  Tally& tally_;
};

// Exits with 0 if the limit cost some calls and nothing else.
void FloodWithinAGibibyte() {
  constexpr int kCalls = 5000;
  const rlim_t bytes = StatusBytes("VmSize:") + 1024 * kMiB;
  const rlimit limit{bytes, bytes};
  if (setrlimit(RLIMIT_AS, &limit) != 0) _exit(1);
  const TestScheduler scheduler(1);
  Call::Tally tally{.decided = Latch(kCalls)};
  std::vector<std::unique_ptr<Call>> calls(kCalls);
  for (auto& call : calls) call = std::make_unique<Call>(tally);
  tally.decided.wait();
  if (tally.refused == 0 || tally.refused > kCalls - 1000) _exit(2);
  std::thread([] { const std::vector<char> heap(200 * kMiB); }).join();
  tally.go_on.count_down();
  _exit(test::Eventually([&] { return tally.refused + tally.finished == kCalls; }) ? 0 : 3);
}

TEST(LimitedAddressSpaceDeathTest, ShrinksStacksAndRefusesCallsAndLeavesRoomForTheRest) {
  if (kSanitized) GTEST_SKIP() << "sanitizers map as they please";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(FloodWithinAGibibyte(), testing::ExitedWithCode(0),
              "ulimit -v leaves .* holds 128 KiB instead of 8 MiB");
}

// Exits with 0 if work that blocks has had all the threads that it can, and the heap still has
// room.
void BlockWithinAGibibyte() {
  constexpr int kCalls = 500;
  const rlim_t bytes = StatusBytes("VmSize:") + 1024 * kMiB;
  const rlimit limit{bytes, bytes};
  if (setrlimit(RLIMIT_AS, &limit) != 0) _exit(1);
  mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  Placement placement;
  placement.groups.emplace_back().workers = 1;
  placement.usable_cpus = 1;
  const Scheduler scheduler(placement, {});
  test::Gate gate;
  for (int i = 0; i < kCalls; ++i) Fiber([&] { gate.Pass(); }).detach();
  SlowLane& lane = scheduler.group(0).slow_lane();
  if (!gate.AwaitArrivals(10) || !test::Eventually([&] { return lane.keeps_back(); })) _exit(2);
  _exit(ReadAddressSpace().value().bytes_left > 128 * kMiB ? 0 : 3);
}

TEST(LimitedAddressSpaceDeathTest, IsNotUsedUpBySpareThreads) {
  if (kSanitized) GTEST_SKIP() << "sanitizers map as they please";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(BlockWithinAGibibyte(), testing::ExitedWithCode(0), "Cannot start a worker thread");
}

TEST(LimitedAddressSpace, IsWhatTheKernelWillStillCommitIfItDoesNotOvercommit) {
  std::string root = testing::TempDir() + "address_space.XXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  std::filesystem::create_directories(root + "/proc/sys/vm");
  std::ofstream(root + "/proc/meminfo") << "MemTotal: 9000 kB\nCommitLimit: 5000 kB\n"
                                        << "Committed_AS:   2000 kB\n";
  std::ofstream(root + "/proc/sys/vm/overcommit_memory") << "0\n";
  EXPECT_FALSE(ReadAddressSpace(root));
  std::ofstream(root + "/proc/sys/vm/overcommit_memory") << "2\n";
  const AddressSpace space = ReadAddressSpace(root).value_or(AddressSpace{0, ""});
  EXPECT_EQ(space.bytes_left, 3000U * 1024);
  EXPECT_STREQ(space.limit, "vm.overcommit_memory=2");
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace flare::internal
