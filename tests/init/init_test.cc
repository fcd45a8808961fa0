// Each test runs Start in a process of its own, as flags and signals belong to the process.
#include "flare/init.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "flare/base/internal/sanitizers.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/init/override_flag.h"
#include "flare/rpc/server.h"
#include "tests/init/program.h"

FLARE_OVERRIDE_FLAG(flare_concurrency_hint, 3);
FLARE_OVERRIDE_FLAG(logtostderr, true);

namespace flare {
namespace {

using test::RunMain;
using testing::ExitedWithCode;

int CountWorkers(int /*argc*/, char** /*argv*/) {
  return internal::Scheduler::Get().ReadCounters().workers;
}

TEST(StartDeathTest, AnOverriddenFlagIsTheDefaultAndThePlanIsLogged) {
  EXPECT_EXIT(RunMain({}, CountWorkers), ExitedWithCode(3), "3 workers in");
}

TEST(StartDeathTest, TheCommandLineBeatsAnOverride) {
  EXPECT_EXIT(RunMain({"--flare_concurrency_hint=5"}, CountWorkers), ExitedWithCode(5), "");
}

TEST(StartDeathTest, TheEntryGetsWhatIsNotAFlag) {
  const auto entry = [](int argc, char** argv) { return argc == 2 && argv[1][0] == 'x' ? 7 : 1; };
  EXPECT_EXIT(RunMain({"--flare_max_spare_workers=0", "x"}, entry), ExitedWithCode(7), "");
}

TEST(StartDeathTest, ABadValueNamesItsFlag) {
  EXPECT_EXIT(RunMain({"--flare_fiber_stack_size=128"}, CountWorkers), ExitedWithCode(2),
              "--flare_fiber_stack_size");
}

TEST(StartDeathTest, OneSignalAsksToQuitAndASecondEndsTheProcess) {
  const auto entry = [](int, char**) {
    if (CheckForQuitSignal()) return 1;
    raise(SIGTERM);
    WaitForQuitSignal();
    raise(SIGINT);
    return 1;
  };
  EXPECT_EXIT(RunMain({}, entry), testing::KilledBySignal(SIGINT), "");
}

TEST(StartDeathTest, ASignalThatIsSentToTheProcessAndToItsGroupCountsOnce) {
  const auto entry = [](int, char**) {
    if (CheckForQuitSignal()) return 1;
    raise(SIGTERM);
    raise(SIGTERM);
    WaitForQuitSignal();
    return 7;
  };
  EXPECT_EXIT(RunMain({}, entry), ExitedWithCode(7), "");
}

// Whether the processes that this one forks from now on are in a new PID namespace.
bool EnterPidNamespace() {
  return unshare(CLONE_NEWPID) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0;
}

TEST(StartDeathTest, ASecondSignalAlsoEndsPid1) {
  if (test::InChild([] { _exit(!EnterPidNamespace()); }) != 0) GTEST_SKIP() << "not permitted";
  const auto entry = [](int, char**) {
    if (getpid() != 1 || CheckForQuitSignal()) return 1;
    raise(SIGINT);
    WaitForQuitSignal();
    raise(SIGTERM);
    return 1;
  };
  EXPECT_EXIT((EnterPidNamespace(), _exit(test::InChild([&] { RunMain({}, entry); }))),
              ExitedWithCode(128 + SIGTERM), "");
}

TEST(StartDeathTest, OneSignalEndsAForkedChildThatDidNotAskForIt) {
  if (FLARE_INTERNAL_TSAN) GTEST_SKIP() << "it holds back the signals of a forked child";
  const auto entry = [](int, char**) {
    return CheckForQuitSignal() ? 1 : test::InChild([] { raise(SIGTERM); });
  };
  EXPECT_EXIT(RunMain({}, entry), ExitedWithCode(128 + SIGTERM), "");
}

TEST(StartDeathTest, ABrokenPipeSparesTheProcessButNotTheProgramsThatItRuns) {
  const auto entry = [](int, char**) {
    raise(SIGPIPE);
    const int status = system("kill -PIPE $$");
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE ? 7 : 1;
  };
  EXPECT_EXIT(RunMain({}, entry), ExitedWithCode(7), "");
  // As systemd starts a service.
  EXPECT_EXIT((signal(SIGPIPE, SIG_IGN), RunMain({}, entry)), ExitedWithCode(7), "");
}

// Signals itself between Server::Start and WaitForQuitSignal.
template <bool kAsks>
int ServeAndSignal(int /*argc*/, char** /*argv*/) {
  Server server;
  server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  if (!server.Start()) return 1;
  raise(SIGTERM);
  kAsks ? WaitForQuitSignal() : void(pause());
  server.Stop();
  return server.Join() ? 7 : 1;
}

TEST(StartDeathTest, ASignalRightAfterTheServerStartsStopsItInOrder) {
  EXPECT_EXIT(RunMain({}, ServeAndSignal<true>), ExitedWithCode(7), "");
}

TEST(StartDeathTest, ASignalThatNobodyAsksForStillEndsTheProcess) {
  EXPECT_EXIT(RunMain({}, ServeAndSignal<false>), testing::KilledBySignal(SIGTERM), "");
}

}  // namespace
}  // namespace flare
