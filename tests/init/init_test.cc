// Each test runs Start in a process of its own, as flags and signals belong to the process.
#include "flare/init.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <vector>

#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/init/override_flag.h"
#include "flare/rpc/server.h"

FLARE_OVERRIDE_FLAG(flare_concurrency_hint, 3);
FLARE_OVERRIDE_FLAG(logtostderr, true);

namespace flare {
namespace {

using testing::ExitedWithCode;

[[noreturn]] void RunMain(std::vector<std::string> arguments, int (*entry)(int, char**)) {
  arguments.insert(arguments.begin(), "program");
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
  _exit(Start(static_cast<int>(arguments.size()), argv.data(), entry));
}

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
