#include "flare/fiber/internal/placement/placement.h"

#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <latch>
#include <map>
#include <numeric>
#include <thread>

#include "flare/fiber/internal/placement/affinity.h"
#include "flare/fiber/internal/placement/cpu_quota.h"
#include "flare/fiber/internal/placement/huge_pages.h"

namespace flare::internal {
namespace {

// The sizes of the groups on each node.
using Layout = std::map<int, std::vector<int>>;

Placement Plan(const Topology& topology, int hint = 0, int group_size = 0,
               std::optional<bool> numa_aware = std::nullopt) {
  return PlanPlacement(topology, {hint, group_size, numa_aware});
}

Layout LayoutOf(const Placement& placement) {
  Layout layout;
  for (const GroupPlan& group : placement.groups) layout[group.node].push_back(group.workers);
  return layout;
}

std::vector<int> Cpus(int first, int last) {
  std::vector<int> cpus(last - first + 1);
  std::iota(cpus.begin(), cpus.end(), first);
  return cpus;
}

Topology TwoNodesOf38() { return Topology::Synthetic("node:2 core:19 pu:2"); }
Topology FourNodesOf4() { return Topology::Synthetic("node:4 pu:4"); }

TEST(Placement, NumaAwareGivesEachNodeAGroupBoundToItsCpus) {
  const Placement placement = Plan(TwoNodesOf38(), 20, 10, true);
  ASSERT_EQ(LayoutOf(placement), (Layout{{0, {10}}, {1, {10}}}));
  EXPECT_EQ(placement.groups[0].cpus, Cpus(0, 37));
  EXPECT_EQ(placement.groups[1].cpus, Cpus(38, 75));
}

TEST(Placement, NumaAwareRoundsUpUntilGroupsDivideEvenly) {
  EXPECT_EQ(LayoutOf(Plan(TwoNodesOf38(), 30, 10, true)), (Layout{{0, {10, 10}}, {1, {10, 10}}}));
  EXPECT_EQ(Plan(FourNodesOf4(), 6, 2, true).CountWorkers(), 8);
}

TEST(Placement, NumaAwareAddsNoWorkersWhereGroupsCanDivideEvenly) {
  EXPECT_EQ(Plan(TwoNodesOf38(), 0, 10, true).CountWorkers(), 76);
  EXPECT_EQ(Plan(TwoNodesOf38(), 0, 0, true).CountWorkers(), 76);
}

TEST(Placement, WithoutTheFlagBindsButKeepsTheHint) {
  const Placement placement = Plan(TwoNodesOf38(), 30, 10);
  EXPECT_EQ(LayoutOf(placement), (Layout{{0, {10, 10}}, {1, {10}}}));
  EXPECT_EQ(placement.groups.back().cpus, Cpus(38, 75));
}

TEST(Placement, NoFlagsGiveOneWorkerForEachCpu) {
  EXPECT_EQ(LayoutOf(Plan(TwoNodesOf38())), (Layout{{0, {13, 13, 12}}, {1, {13, 13, 12}}}));
  EXPECT_EQ(LayoutOf(Plan(FourNodesOf4())), (Layout{{0, {4}}, {1, {4}}, {2, {4}}, {3, {4}}}));
}

TEST(Placement, BindsNothingWhenToldNotTo) {
  const Placement placement = Plan(TwoNodesOf38(), 30, 10, false);
  EXPECT_EQ(LayoutOf(placement), (Layout{{0, {10, 10, 10}}}));
  for (const GroupPlan& group : placement.groups) EXPECT_TRUE(group.cpus.empty());
}

TEST(Placement, OneNodeNeedsNeitherRoundingNorBinding) {
  const Placement placement = Plan(Topology::Synthetic("node:1 pu:8"), 25, 10, true);
  EXPECT_EQ(LayoutOf(placement), (Layout{{0, {9, 8, 8}}}));
  EXPECT_TRUE(placement.groups[0].cpus.empty());
}

TEST(Placement, UsesOnlyWhatTheMaskAllows) {
  const Topology topology = FourNodesOf4().RestrictedTo({0, 1, 2, 3, 9, 11, 12});
  const Placement placement = Plan(topology);
  ASSERT_EQ(LayoutOf(placement), (Layout{{0, {4}}, {2, {2}}, {3, {1}}}));
  EXPECT_EQ(placement.groups[1].cpus, (std::vector{9, 11}));
  EXPECT_EQ(placement.usable_cpus, 7);
  EXPECT_EQ(LayoutOf(Plan(topology, 2, 1, true)), (Layout{{0, {1}}, {2, {1}}, {3, {1}}}));
}

TEST(Placement, QuotaCapsTheDefaultButNotTheHint) {
  Topology topology = TwoNodesOf38();
  topology.cpu_quota = 2.5;
  EXPECT_EQ(Plan(topology).usable_cpus, 2.5);
  EXPECT_EQ(LayoutOf(Plan(topology)), (Layout{{0, {3}}}));
  EXPECT_EQ(Plan(topology, 8).CountWorkers(), 8);
  topology.cpu_quota = 0.1;
  EXPECT_EQ(Plan(topology).CountWorkers(), 1);
  topology.cpu_quota = 500;
  EXPECT_EQ(Plan(topology).CountWorkers(), 76);
}

TEST(Placement, ASmallContainerIsLeftToTheKernel) {
  Topology topology = TwoNodesOf38();
  for (const double quota : {0.5, 4.0, 16.0}) {
    topology.cpu_quota = quota;
    const Placement placement = Plan(topology);
    ASSERT_EQ(placement.groups.size(), 1U);
    EXPECT_TRUE(placement.groups[0].cpus.empty()) << quota;
  }
}

TEST(Placement, TheProcessesOfAHostTogetherLoadItsNodesAlike) {
  for (const Topology& topology : {TwoNodesOf38(), Topology::Synthetic("node:4 pu:24")}) {
    for (int hint = 1; hint <= 100; ++hint) {
      std::map<int, int> bound;
      for (unsigned process = 0; process < topology.nodes.size(); ++process) {
        for (const GroupPlan& group : PlanPlacement(topology, {hint, 0, {}, process}).groups) {
          if (!group.cpus.empty()) bound[group.node] += group.workers;
        }
      }
      for (const Topology::Node& node : topology.nodes)
        ASSERT_EQ(bound[node.index], bound[0]) << hint;
    }
  }
}

TEST(Placement, ANodeWithAFewMoreCpusIsNotAlwaysLeantOn) {
  const Topology topology = TwoNodesOf38().RestrictedTo(Cpus(2, 75));
  EXPECT_EQ(LayoutOf(PlanPlacement(topology, {42, 0, {}, 0})), (Layout{{0, {14, 14}}, {1, {14}}}));
  EXPECT_EQ(LayoutOf(PlanPlacement(topology, {42, 0, {}, 1})), (Layout{{0, {14}}, {1, {14, 14}}}));
}

TEST(Placement, KeepsItsPromisesForEveryHintAndGroupSize) {
  for (const Topology& topology :
       {TwoNodesOf38(), FourNodesOf4(), TwoNodesOf38().RestrictedTo(Cpus(37, 70))}) {
    for (int hint = 1; hint <= 100; ++hint) {
      for (int size = 1; size <= 40; ++size) {
        SCOPED_TRACE(testing::Message() << "hint " << hint << ", group size " << size);
        const Placement exact = Plan(topology, hint, size);
        ASSERT_EQ(exact.CountWorkers(), hint);
        const Placement even = Plan(topology, hint, size, true);
        ASSERT_GE(even.CountWorkers(), hint);

        Layout exact_layout = LayoutOf(exact), even_layout = LayoutOf(even);
        for (const Topology::Node& node : topology.nodes) {
          ASSERT_EQ(even_layout[node.index], even_layout.begin()->second);
          const std::vector<int>& sizes = exact_layout[node.index];
          if (hint <= topology.CountCpus()) {
            ASSERT_LE(std::accumulate(sizes.begin(), sizes.end(), 0), std::ssize(node.cpus));
          }
        }
        for (const Placement* placement : {&exact, &even}) {
          for (const GroupPlan& group : placement->groups) {
            ASSERT_TRUE(group.workers >= 1 && group.workers <= size);
          }
        }
      }
    }
  }
}

TEST(Placement, DescribesItselfInOneLine) {
  EXPECT_EQ(Plan(TwoNodesOf38(), 30, 10).ToString(),
            "30 workers in 3 groups for 76 usable CPUs: "
            "10 + 10 on node 0 (CPUs 0-37), 10 on node 1 (CPUs 38-75)");
  EXPECT_EQ(Plan(FourNodesOf4().RestrictedTo({0, 2, 3, 5})).ToString(),
            "4 workers in 2 groups for 4 usable CPUs: "
            "3 on node 0 (CPUs 0,2-3), 1 on node 1 (CPUs 5)");
  EXPECT_EQ(Plan(FourNodesOf4().RestrictedTo({0})).ToString(),
            "1 worker in 1 group for 1 usable CPU: 1, not bound");
}

TEST(Topology, CountsACpuOnceWhenTwoKindsOfMemoryAreNearIt) {
  const Topology topology = Topology::Synthetic("package:2 [numa] [numa] pu:4");
  EXPECT_EQ(topology.nodes.size(), 2U);
  EXPECT_EQ(topology.CountCpus(), 8);
}

TEST(Topology, HasNoNodesForAMalformedDescription) {
  EXPECT_TRUE(Topology::Synthetic("not a machine").nodes.empty());
}

TEST(Binding, ConfinesTheThreadAndShowsInItsTopology) {
  const Topology::Node node = Topology::OfThisProcess().nodes.back();
  const std::vector<int> one_cpu = {node.cpus.back()};
  std::thread([&] {
    BindThisThread({.workers = 1, .node = node.index, .cpus = one_cpu});
    EXPECT_EQ(GetAllowedCpus(), one_cpu);
    const Topology topology = Topology::OfThisProcess();
    ASSERT_EQ(topology.nodes.size(), 1U);
    EXPECT_EQ(topology.nodes[0].cpus, one_cpu);
  }).join();
}

TEST(Binding, CarriesOnWhereTheCpusDoNotExist) {
  std::thread([] {
    const std::vector<int> before = GetAllowedCpus();
    BindThisThread({.workers = 1, .node = 900, .cpus = {8190, 100'000}});
    EXPECT_EQ(GetAllowedCpus(), before);
  }).join();
}

// The mask of a bound thread after it has been set to `changed`, and bindings have been renewed.
std::vector<int> CpusAfterRenewal(int bound_to, const std::vector<int>& changed,
                                  void (*renew)() = RenewBindings) {
  std::latch was_changed(1);
  std::latch was_renewed(1);
  std::vector<int> cpus;
  std::thread bound([&] {
    EXPECT_FALSE(BindToCpus({bound_to}));
    EXPECT_FALSE(SetAllowedCpus(changed));
    was_changed.count_down();
    was_renewed.wait();
    cpus = GetAllowedCpus();
  });
  was_changed.wait();
  renew();
  was_renewed.count_down();
  bound.join();
  return cpus;
}

TEST(Binding, IsRenewedAfterAResetButNotOverTheProgramsOwnChoice) {
  const std::vector<int> all = GetAllowedCpus();
  if (all.size() < 2) GTEST_SKIP() << "it needs two CPUs";
  EXPECT_EQ(CpusAfterRenewal(all[0], all), std::vector{all[0]});
  EXPECT_EQ(CpusAfterRenewal(all[0], {all[1]}), std::vector{all[1]});
}

TEST(Binding, OfAParentsThreadIsNotRenewedByAForkedChild) {
  const std::vector<int> all = GetAllowedCpus();
  if (all.size() < 2) GTEST_SKIP() << "it needs two CPUs";
  const auto renew_in_child = [] {
    const pid_t child = fork();
    if (child == 0) {
      RenewBindings();
      _exit(0);
    }
    ASSERT_GT(child, 0);
    EXPECT_EQ(waitpid(child, nullptr, 0), child);
  };
  EXPECT_EQ(CpusAfterRenewal(all[0], all, renew_in_child), all);
}

// Memory that ends on the boundary of a huge page, with a thread's stack at its top.
class StackOnSmallPages : public testing::Test {
 protected:
  static constexpr size_t kHugePageBytes = size_t{2} << 20;
  static constexpr size_t kMappedBytes = 8 * kHugePageBytes;
  static constexpr char kFilling = 'x';

  void SetUp() override {
    void* mapping =
        mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(mapping, MAP_FAILED);
    begin_ = static_cast<char*>(mapping);
    top_ = begin_ + kMappedBytes - reinterpret_cast<uintptr_t>(begin_) % kHugePageBytes;
  }
  void TearDown() override { munmap(begin_, kMappedBytes); }

  // Fills all but the stack's guard, and then runs the thread.
  void RunOnStackOf(size_t bytes) {
    char* const stack = top_ - bytes;
    guard_ = stack - getpagesize();
    ASSERT_EQ(mprotect(guard_, getpagesize(), PROT_NONE), 0);
    std::fill(begin_, guard_, kFilling);
    std::fill(stack, top_, kFilling);
    const auto run = [](void*) -> void* {
      KeepStackOnSmallPages();
      return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    ASSERT_EQ(pthread_attr_setstack(&attributes, stack, bytes), 0);
    pthread_t thread{};
    ASSERT_EQ(pthread_create(&thread, &attributes, run, nullptr), 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
  }

  char* begin_ = nullptr;
  char* guard_ = nullptr;
  char* top_ = nullptr;
};

TEST_F(StackOnSmallPages, GivesBackWhatTheThreadDoesNotUseOfItsHugePage) {
  ASSERT_NO_FATAL_FAILURE(RunOnStackOf(2 * kHugePageBytes));
  EXPECT_EQ(*(top_ - kHugePageBytes / 8 * 7), '\0');
}

TEST_F(StackOnSmallPages, SparesWhatLiesBelowAStackThatIsSmallerThanTheDefault) {
  ASSERT_NO_FATAL_FAILURE(RunOnStackOf(kHugePageBytes / 8 * 7));
  EXPECT_EQ(std::count(begin_, guard_, kFilling), guard_ - begin_);
}

// Stands a temporary folder in for /proc and /sys.
class CpuQuota : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << '\n';
  }

  std::string root_ = testing::TempDir() + "cpu_quota.XXXXXX";
};

TEST_F(CpuQuota, IsTheTightestAmongAncestorsInV2) {
  Write("/proc/self/cgroup", "0::/pods/pod/box");
  Write("/proc/self/mountinfo",
        "21 1 0:5 / /proc rw - proc proc rw\n"
        "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
  Write("/sys/fs/cgroup/pods/pod/box/cpu.max", "max 100000");
  EXPECT_EQ(ReadCpuQuota(0, root_), std::nullopt);
  Write("/sys/fs/cgroup/pods/pod/cpu.max", "250000 100000");
  Write("/sys/fs/cgroup/pods/cpu.max", "800000 100000");
  EXPECT_EQ(ReadCpuQuota(0, root_), 2.5);
}

TEST_F(CpuQuota, IsFoundAtTheTopOfACgroupNamespace) {
  Write("/proc/self/cgroup", "0::/");
  Write("/proc/self/mountinfo", "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
  Write("/sys/fs/cgroup/cpu.max", "50000 100000");
  EXPECT_EQ(ReadCpuQuota(0, root_), 0.5);
}

TEST_F(CpuQuota, IsFoundWhereAContainerMountsOnlyItsOwnPartOfV1) {
  Write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/box\n0::/docker/box");
  Write("/proc/self/mountinfo",
        "30 1 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
        "31 1 0:27 /docker/box /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 1 0:28 /docker/box /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct");
  Write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  Write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(ReadCpuQuota(0, root_), std::nullopt);
  Write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "250000");
  EXPECT_EQ(ReadCpuQuota(0, root_), 2.5);
}

TEST_F(CpuQuota, OfAnotherProcessIsItsOwnAndNeverOurs) {
  Write("/proc/self/cgroup", "0::/");
  Write("/proc/7/cgroup", "0::/box");
  Write("/proc/8/cgroup", "0::/../outside");
  Write("/proc/self/mountinfo", "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
  Write("/sys/fs/cgroup/cpu.max", "400000 100000");
  Write("/sys/fs/cgroup/box/cpu.max", "50000 100000");
  EXPECT_EQ(ReadCpuQuota(7, root_), 0.5);
  EXPECT_EQ(ReadCpuQuota(8, root_), std::nullopt);
}

TEST_F(CpuQuota, IsAbsentWhereNothingCanBeRead) { EXPECT_EQ(ReadCpuQuota(0, root_), std::nullopt); }

}  // namespace
}  // namespace flare::internal
