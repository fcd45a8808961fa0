#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/init.h"
#include "tests/guest/guest.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

int Workers() { return internal::Scheduler::Get().ReadCounters().workers; }

int WorkersOfNewRuntime() {
  const Runtime runtime(Patient());
  return Workers();
}

class Quota : public testing::Test {
 protected:
  const Container container_;
};

TEST_F(Quota, ControlWithoutOne) { EXPECT_EQ(WorkersOfNewRuntime(), 8); }

TEST_F(Quota, GivesTheNumberOfWorkersRoundedUp) {
  container_.Set("cpu.max", "125000 50000");
  EXPECT_EQ(WorkersOfNewRuntime(), 3);
}

TEST_F(Quota, OfThePodCountsIfItIsTighter) {
  container_.Set("cpu.max", "600000 100000");
  container_.SetForPod("cpu.max", "200000 100000");
  EXPECT_EQ(WorkersOfNewRuntime(), 2);
}

TEST_F(Quota, IsFoundFromInsideACgroupNamespace) {
  container_.Set("cpu.max", "500000 100000");
  const pid_t child = fork();
  if (child == 0) {
    const bool inside = unshare(CLONE_NEWCGROUP | CLONE_NEWNS) == 0 &&
                        umount("/sys/fs/cgroup") == 0 &&
                        mount("cgroup2", "/sys/fs/cgroup", "cgroup2", 0, nullptr) == 0;
    _exit(inside ? WorkersOfNewRuntime() : 0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 5);
}

TEST_F(Quota, IsFollowedDownAndUp) {
  const Runtime runtime(Patient());
  container_.Set("cpu.max", "400000 100000");
  EXPECT_TRUE(Eventually([] { return Workers() == 4; })) << Workers();
  container_.Set("cpu.max", "max");
  EXPECT_TRUE(Eventually([] { return Workers() == 8; })) << Workers();
}

}  // namespace
}  // namespace flare::test
