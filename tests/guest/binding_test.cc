#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <functional>
#include <latch>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "flare/base/logging.h"
#include "flare/fiber/blocking_region.h"
#include "flare/fiber/internal/placement/affinity.h"
#include "flare/init.h"
#include "tests/fiber/fixture.h"
#include "tests/guest/guest.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using internal::GetAllowedCpus;
using internal::SetAllowedCpus;
using Answers = std::set<std::string>;

constexpr int kThreadsPerGroup = 7;  // Its 4 planned workers, and spare ones.

// Asks that many in both groups, which are dealt to plain threads in turn.
Answers AskWorkers(const std::function<std::string()>& question) {
  std::mutex mutex;
  Answers answers;
  std::latch all_answered(std::ptrdiff_t{2} * kThreadsPerGroup);
  const auto ask_group = [&] {
    fiber::OnFibers(kThreadsPerGroup, [&](int) {
      const std::string answer = question();
      {
        const std::lock_guard lock(mutex);
        answers.insert(answer);
      }
      const fiber::BlockingRegion region;
      all_answered.arrive_and_wait();
    });
  };
  std::thread other(ask_group);
  std::thread(ask_group).join();
  other.join();
  return answers;
}

std::string Cpus() { return fmt::format("{}", fmt::join(GetAllowedCpus(), "")); }

int NodeOf(const void* address) {
  int node = -1;
  syscall(SYS_get_mempolicy, &node, nullptr, 0UL, address, MPOL_F_NODE | MPOL_F_ADDR);
  return node;
}

// The kernel's default is the node of the CPU that touches a page, so this touches it from `cpu`.
int NodeOfPageTouchedFrom(int cpu) {
  const std::vector<int> own = GetAllowedCpus();
  FLARE_CHECK(!SetAllowedCpus({cpu}));
  void* page = mmap(nullptr, 1, PROT_WRITE | PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *static_cast<char*>(page) = 1;
  const int node = NodeOf(page);
  munmap(page, 1);
  FLARE_CHECK(!SetAllowedCpus(own));
  return node;
}

std::string CpusAndNodesOfNewPages() {
  return fmt::format("{}: {} {}", Cpus(), NodeOfPageTouchedFrom(0), NodeOfPageTouchedFrom(7));
}

TEST(Binding, KeepsEachWorkerAndItsNewPagesOnOneNode) {
  const Runtime runtime(Patient());
  EXPECT_EQ(AskWorkers(CpusAndNodesOfNewPages), (Answers{"0123: 0 0", "4567: 1 1"}));
  EXPECT_EQ(Cpus(), "01234567");
}

TEST(Binding, ControlWithoutIt) {
  const Runtime runtime(Patient({.numa_aware = false}));
  EXPECT_EQ(AskWorkers(CpusAndNodesOfNewPages), Answers{"01234567: 0 1"});
}

TEST(Binding, GivesAFiberAStackOnItsNode) {
  const Runtime runtime(Patient());
  const auto stack = [] {
    return fmt::format("{}: {}", Cpus(), NodeOf(__builtin_frame_address(0)));
  };
  for (int round = 0; round < 3; ++round) {  // Later ones reuse the stacks.
    EXPECT_EQ(AskWorkers(stack), (Answers{"0123: 0", "4567: 1"}));
  }
}

// In a new process, as an arena that a thread has left keeps its pages for the next one.
TEST(Binding, GivesAWorkerAHeapOnItsNode) {
  const auto heap = [] {
    const std::vector<char> block(1000);
    return fmt::format("{}: {}", Cpus(), NodeOf(block.data()));
  };
  const auto print_answers = [&] {
    const Runtime runtime(Patient());
    fmt::print(stderr, "[{}]", fmt::join(AskWorkers(heap), ", "));
    _exit(0);
  };
  EXPECT_EXIT(print_answers(), testing::ExitedWithCode(0), "\\[0123: 0, 4567: 1\\]");
}

TEST(Binding, LeavesTheOperatorsMemoryPolicy) {
  std::jthread([] {
    const unsigned long only_node_1 = 2;
    ASSERT_EQ(syscall(SYS_set_mempolicy, MPOL_BIND, &only_node_1, 64UL), 0);
    const Runtime runtime(Patient());
    EXPECT_EQ(AskWorkers(CpusAndNodesOfNewPages), (Answers{"0123: 1 1", "4567: 1 1"}));
  });
}

TEST(Binding, StaysWithinTheAffinityMask) {
  std::jthread([] {
    ASSERT_FALSE(SetAllowedCpus({2, 3, 4, 5}));
    const Runtime runtime(Patient());
    EXPECT_EQ(AskWorkers(Cpus), (Answers{"23", "45"}));
  });
}

TEST(Binding, OfThreadsHoldsInACpusetWithTheMemoryOfOneNode) {
  const Container container;
  container.Set("cpuset.mems", "0");
  const Runtime runtime(Patient());
  EXPECT_EQ(AskWorkers(CpusAndNodesOfNewPages), (Answers{"0123: 0 0", "4567: 0 0"}));
}

// Kubernetes changes the cpusets of a host's other pods when it gives one some CPUs of its own.
// Before Linux 6.2, that sets the mask of each of their threads to the whole cpuset.
TEST(Binding, OutlastsAChangeOfTheCpuset) {
  const Container container;
  const Runtime runtime(Patient());
  const auto comes_to = [&](const std::string& cpuset, const Answers& wanted) {
    container.Set("cpuset.cpus", cpuset);
    Answers seen;
    return Eventually([&] { return (seen = AskWorkers(Cpus)) == wanted; })
               ? testing::AssertionSuccess()
               : testing::AssertionFailure() << testing::PrintToString(seen);
  };
  ASSERT_TRUE(comes_to("0-7", {"0123", "4567"}));
  ASSERT_TRUE(comes_to("1-6", {"123", "456"}));
  ASSERT_TRUE(comes_to("0-1", {"01"}));
  ASSERT_TRUE(comes_to("0-7", {"0123", "4567"}));
}

}  // namespace
}  // namespace flare::test
