// A child that is forked while the runtime is up. Each test has a process of its own.

#include <glog/logging.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <thread>

#include "flare/base/internal/sanitizers.h"
#include "flare/base/logging.h"
#include "flare/base/metrics.h"
#include "flare/fiber/blocking_region.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/fiber_local.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "flare/fiber/timer.h"
#include "flare/init.h"
#include "tests/init/program.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using testing::ExitedWithCode;

constexpr std::string_view kWhy = "this process was forked";

std::string ScratchPath(const std::string& name) {
  return testing::TempDir() + name + "." + std::to_string(getpid());
}

// The child fails at all that it tries, and then returns from main through every destructor.
int ForkFromMain(int /*argc*/, char** /*argv*/) {
  const std::string socket_file = ScratchPath("parrot");
  const ParrotServer server([](const Words&) {}, EndpointFromString("unix:" + socket_file).value());
  static RpcChannel channel;
  FLARE_CHECK(channel.Open(server.Uri()));
  auto [reader, writer] = Parrot_SyncStub(&channel).Chat();
  CheckEcho(Parrot_SyncStub(&channel), "before");
  fiber::Latch timer_ran(1);
  fiber::Latch child_ended(1);
  Fiber waiting([&] { child_ended.wait(); });

  const pid_t child = fork();
  if (child == 0) {
    alarm(kPatience.count());
    CheckRefused(channel, kWhy);
    FLARE_CHECK(!writer.Write(WordsOf("child")) && !reader.Read());
    FLARE_CHECK(reader.status().message().starts_with(kWhy));
    waiting.join();
    return 5;
  }
  FLARE_CHECK_EQ(AwaitChild(child), 5);
  child_ended.count_down();
  waiting.join();

  CheckEcho(Parrot_SyncStub(&channel), "on the old connection");
  CheckEcho(Parrot_SyncStub(server.Uri()), "on a new one");
  FLARE_CHECK(writer.WriteLast(WordsOf("parent")));
  FLARE_CHECK(reader.Read().value_or(Words()).text() == "parent");
  fiber::SetTimer(ReadSteadyClock() + 1ms, [&] { timer_ran.count_down(); });
  timer_ran.wait();
  return 7;
}

TEST(ForkDeathTest, TheChildsCallsFailAndItsEndLeavesTheParentServing) {
  EXPECT_EXIT(RunMain({}, ForkFromMain), ExitedWithCode(7), "");
}

int ForkFromAHandler(int /*argc*/, char** /*argv*/) {
  static RpcChannel channel;
  static FiberLocal<int> local;
  const ParrotServer server([](const Words& how) {
    *local = 42;
    const fiber::BlockingRegion blocking;
    const pid_t child = fork();
    if (child != 0) {
      FLARE_CHECK_EQ(AwaitChild(child), how.text() == "exit" ? 5 : 0);
      return;
    }
    alarm(kPatience.count());
    CheckRefused(channel, kWhy);
    this_fiber::SleepFor(1ms);
    this_fiber::Yield();
    FLARE_CHECK_EQ(*local, 42);
    if (how.text() == "exit") exit(5);
    if (how.text() == "exec") execlp("true", "true", nullptr);
    FLARE_CHECK(how.text() == "return");
  });
  FLARE_CHECK(channel.Open(server.Uri()));
  // Over HTTP, a second reply would be taken for that of the next call.
  for (const char* how : {"return", "exit", "exec"}) {
    CheckEcho(Parrot_SyncStub(&channel), how);
    CheckEcho(Parrot_SyncStub("http+pb://" + server.address().ToString()), how);
  }
  return 7;
}

TEST(ForkDeathTest, AHandlersChildMayWaitExitExecOrReturn) {
  EXPECT_EXIT(RunMain({}, ForkFromAHandler), ExitedWithCode(7), "");
}

int RunProgramsFromAHandler(int /*argc*/, char** /*argv*/) {
  const ParrotServer server([](const Words&) {
    FLARE_CHECK_EQ(system("exit 3"), 3 << 8);
    FILE* output = popen("printf x", "r");
    FLARE_CHECK(output && fgetc(output) == 'x' && pclose(output) == 0);
  });
  for (int i = 0; i < 3; ++i) CheckEcho(Parrot_SyncStub(server.Uri()), "run");
  return 7;
}

TEST(ForkDeathTest, AHandlerMayRunPrograms) {
  EXPECT_EXIT(RunMain({}, RunProgramsFromAHandler), ExitedWithCode(7), "");
}

int RestartWhileAChildLives(int /*argc*/, char** /*argv*/) {
  std::optional<ParrotServer> server(std::in_place);
  const Endpoint address = server->address();
  int began[2];
  FLARE_CHECK(pipe(began) == 0);
  const pid_t child = fork();
  if (child == 0) {
    alarm(kPatience.count());
    if (write(began[1], "x", 1) == 1) pause();
    _exit(1);
  }
  char byte = 0;
  FLARE_CHECK(read(began[0], &byte, 1) == 1);
  server.reset();
  CheckEcho(Parrot_SyncStub(server.emplace([](const Words&) {}, address).Uri()), "again");
  kill(child, SIGKILL);
  return AwaitChild(child) - 128;
}

TEST(ForkDeathTest, AChildDoesNotKeepItsParentsPortOpen) {
  EXPECT_EXIT(RunMain({}, RestartWhileAChildLives), ExitedWithCode(SIGKILL), "");
}

// Keeps whoever logs the line "stay" inside glog, which holds its locks meanwhile.
class StuckSink : public google::LogSink {
 public:
  void send(google::LogSeverity, const char*, const char*, int, const google::LogMessageTime&,
            const char* message, size_t size) override {
    if (std::string_view(message, size) == "stay") gate.Pass();
  }

  Gate gate;
};

int ForkWhileAThreadLogs(int /*argc*/, char** /*argv*/) {
  StuckSink sink;
  google::AddLogSink(&sink);
  std::thread logger([] { LOG(INFO) << "stay"; });
  FLARE_CHECK(sink.gate.AwaitArrivals(1));
  const int status = InChild([] {
    FLARE_LOG_WARNING("from the child");
    exit(7);
  });
  sink.gate.Open();
  logger.join();
  google::RemoveLogSink(&sink);
  return status;
}

TEST(ForkDeathTest, AChildLogsThoughAThreadOfItsParentWasLogging) {
  EXPECT_EXIT(RunMain({}, ForkWhileAThreadLogs), ExitedWithCode(7),
              "W20[0-9]{6} [0-9:.]{15} +[0-9]+ fork_test.cc:[0-9]+] from the child");
}

int ForkUnderLoad(int /*argc*/, char** /*argv*/) {
  static Counter counter("calls_total", "Calls.");
  static RpcChannel channel;
  const ParrotServer server([](const Words&) { counter.Add(); });
  FLARE_CHECK(channel.Open(server.Uri()));
  std::atomic<bool> stop = false;
  Fiber load([&] {
    while (!stop) CheckEcho(Parrot_SyncStub(server.Uri()), std::to_string(counter.Get()));
  });
  const fiber::TimerId timer = fiber::SetTimer(100us, [] {});
  for (int i = 0; i < 30; ++i) {
    const int status = InChild([&] {
      CheckRefused(channel, kWhy);
      fiber::KillTimerAndWait(timer);
      exit(0);
    });
    FLARE_CHECK_EQ(status, 0);
  }
  stop = true;
  load.join();
  return 7;
}

TEST(ForkDeathTest, NoChildHangsWhateverTheParentWasDoing) {
  if (FLARE_INTERNAL_ASAN || FLARE_INTERNAL_TSAN) GTEST_SKIP() << "their malloc may hang there";
  EXPECT_EXIT(RunMain({}, ForkUnderLoad), ExitedWithCode(7), "");
}

int ServeAsADaemon(int /*argc*/, char** /*argv*/) {
  if (daemon(/*nochdir=*/1, /*noclose=*/0) != 0) return 1;
  Server server;
  server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  return server.Start() ? 0 : 1;
}

TEST(ForkDeathTest, ADaemonsServerRefusesAndSaysWhyInTheLogFile) {
  const std::string folder = ScratchPath("daemon");
  std::filesystem::create_directory(folder);
  EXPECT_EQ(InChild([&] {
              RunMain({"--nologtostderr", "--log_dir=" + folder}, ServeAsADaemon);
            }),
            0);
  EXPECT_TRUE(Eventually([&] {
    std::string log;
    std::getline(std::ifstream(folder + "/program.ERROR"), log, '\0');
    return log.find("The server cannot start: this process was forked") != std::string::npos;
  }));
  std::error_code ignored;  // The daemon may still be writing.
  std::filesystem::remove_all(folder, ignored);
}

void ForkBetweenRuntimes() {
  { const Runtime earlier; }
  _exit(InChild([] {
    const Runtime runtime;
    const ParrotServer server;
    CheckEcho(Parrot_SyncStub(server.Uri()), "hello");
  }));
}

TEST(ForkDeathTest, AChildThatWasForkedWithoutARuntimeMayStartOne) {
  EXPECT_EXIT(ForkBetweenRuntimes(), ExitedWithCode(0), "");
}

}  // namespace
}  // namespace flare::test
