// The press program against the server program. Delays are asserted only from below.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "flare/base/endpoint.h"
#include "flare/base/internal/unique_fd.h"
#include "tests/support/eventually.h"
#include "tests/tools/press/says.h"
#include "tests/tools/press/scratch_folder.h"
#include "tools/press/report/result.h"

namespace flare::press {
namespace {

using namespace std::chrono_literals;
using internal::UniqueFd;
using Words = std::vector<std::string>;

// A child process, with both of its outputs in one pipe. It does not outlive the test.
class Child {
 public:
  Child(const char* program, Words words) {
    words.insert(words.begin(), {program, "--flare_concurrency_hint=1"});
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    int ends[2];
    EXPECT_EQ(pipe2(ends, O_CLOEXEC), 0);
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(ends[1], STDOUT_FILENO);
      dup2(ends[1], STDERR_FILENO);
      execv(program, argv.data());
      _exit(127);
    }
    close(ends[1]);
    pipe_ = UniqueFd(ends[0]);
  }
  ~Child() {
    Signal(SIGKILL);
    if (pid_ > 0) Wait();
  }

  pid_t pid() const { return pid_; }
  const std::string& output() const { return output_; }

  void Signal(int number) const {
    if (pid_ > 0) kill(pid_, number);
  }

  void AwaitOutput(std::string_view words) {
    while (output_.find(words) == output_.npos) ASSERT_TRUE(ReadMore()) << output_;
  }

  // Returns the exit status.
  int Wait() {
    while (ReadMore()) continue;
    int status = 0;
    waitpid(std::exchange(pid_, -1), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

 private:
  bool ReadMore() {
    char block[4096];
    const ssize_t got = read(pipe_.get(), block, sizeof block);
    if (got > 0) output_.append(block, got);
    return got > 0;
  }

  pid_t pid_;
  UniqueFd pipe_;
  std::string output_;
};

class PressProgram : public testing::Test {
 protected:
  // A socket that is bound and does not listen keeps the port ours, and lets the server share it.
  PressProgram() {
    const int on = 1;
    setsockopt(reservation_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    EXPECT_EQ(bind(reservation_.get(), address_.Get(), address_.Length()), 0);
    sockaddr_storage bound{};
    socklen_t length = sizeof bound;
    getsockname(reservation_.get(), reinterpret_cast<sockaddr*>(&bound), &length);
    address_ = Endpoint(reinterpret_cast<sockaddr*>(&bound), length);
  }

  Child& StartServer(Words flags = {}) {
    flags.push_back(fmt::format("--port={}", address_.Port()));
    // These tests count calls, which a server would shed if the machine starved it for a moment.
    flags.emplace_back("--flare_server_shed_after_ms=0");
    server_ = std::make_unique<Child>(SERVER_PROGRAM, flags);
    EXPECT_TRUE(test::Eventually([&] {
      const UniqueFd probe(socket(AF_INET, SOCK_STREAM, 0));
      return connect(probe.get(), address_.Get(), address_.Length()) == 0;
    }));
    return *server_;
  }

  std::string AddressFlag(std::string_view scheme, std::string_view path = "") const {
    return fmt::format("--server_addr={}://{}{}", scheme, address_.ToString(), path);
  }

  // Of two values for a flag, the later wins.
  Child& StartPress(Words flags) {
    flags.insert(flags.begin(), {AddressFlag("flare"), "--warmup_s=0", "--duration_s=0.3",
                                 "--timeout=60000", "--json=" + folder_.Path("result.json")});
    press_ = std::make_unique<Child>(PRESS_PROGRAM, flags);
    return *press_;
  }
  int Press(const Words& flags) { return StartPress(flags).Wait(); }

  const std::string& output() const { return press_->output(); }
  Result Saved() const { return LoadResult(folder_.Path("result.json")).value(); }

  ScratchFolder folder_;
  Endpoint address_ = EndpointFromIpv4("127.0.0.1", 0);
  UniqueFd reservation_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::unique_ptr<Child> server_;
  std::unique_ptr<Child> press_;
};

TEST_F(PressProgram, APauseOfTheServerShowsInFull) {
  Child& server = StartServer();
  Child& press = StartPress({"--rate=1000", "--duration_s=5", "--max_pending=10"});
  press.AwaitOutput("p50");
  server.Signal(SIGSTOP);
  std::this_thread::sleep_for(1s);
  server.Signal(SIGCONT);
  ASSERT_EQ(press.Wait(), 0) << output();
  const Result result = Saved();
  EXPECT_EQ(result.ok(), 5000);
  EXPECT_GE(result.latency_us().p99(), 900'000);
  EXPECT_GE(result.latency_us().p90(), 450'000);
  // Only ten calls were with the server, so that is all that a closed loop would have seen.
  EXPECT_LT(result.service_us().p90(), result.latency_us().p90() / 2);
  EXPECT_TRUE(Says(output(), "raise --max_pending"));
}

TEST_F(PressProgram, APauseOfPressItselfIsOwnedUpTo) {
  StartServer();
  Child& press = StartPress({"--rate=200", "--duration_s=3"});
  press.AwaitOutput("p50");
  press.Signal(SIGSTOP);
  std::this_thread::sleep_for(500ms);
  press.Signal(SIGCONT);
  ASSERT_EQ(press.Wait(), 0) << output();
  EXPECT_EQ(Saved().ok(), 600);
  EXPECT_GE(Saved().lag_us().p99(), 400'000);
  EXPECT_TRUE(Says(output(), "behind its plan"));
}

TEST_F(PressProgram, ASleepOfTheServerIsInEveryLatencyOnBothProtocols) {
  StartServer({"--fiber_sleep_us=50000"});
  for (const char* scheme : {"flare", "http+pb"}) {
    ASSERT_EQ(Press({AddressFlag(scheme), "--max_pending=4"}), 0) << output();
    EXPECT_EQ(Saved().ok(), Saved().sent());
    EXPECT_GE(Restore(Saved().latency_histogram()).min(), 50ms);
    EXPECT_LE(Saved().qps(), 4 / 0.05);
  }
}

TEST_F(PressProgram, AnOverloadedServerIsCreditedOnlyWithWhatItDid) {
  const std::string pid = std::to_string(StartServer({"--spin_us=2000"}).pid());
  EXPECT_EQ(
      Press({"--rate=5000", "--duration_s=0.1", "--server_pid=" + pid, "--limits=p99<=100ms"}), 1);
  EXPECT_EQ(Saved().sent(), 500);
  EXPECT_LE(Saved().qps(), 2 * 500) << "one worker, and one spare that keeps it polling";
  EXPECT_GT(Saved().server().cpu_s(), 0);
  EXPECT_GT(Saved().server().memory_bytes(), 0);
  EXPECT_TRUE(Says(output(), "broke p99 <= 100 ms"));
}

TEST_F(PressProgram, FailedCallsAreNotThroughput) {
  StartServer({"--fail_with=1234"});
  EXPECT_EQ(Press({"--rate=100"}), 1);
  EXPECT_EQ(Saved().qps(), 0);
  EXPECT_EQ(Saved().failed(), 30);
  EXPECT_TRUE(Says(output(), "30  failed (status 1234): --fail_with is set"));
}

TEST_F(PressProgram, TimeoutsStayInTheLatencies) {
  StartServer().Signal(SIGSTOP);
  EXPECT_EQ(Press({"--rate=100", "--timeout=100", "--warmup_s=0.2"}), 1);
  EXPECT_EQ(Saved().failures(0).cause(), "timeout (status 3)");
  EXPECT_EQ(Saved().failed(), 30);
  EXPECT_GE(Saved().latency_us().p50(), 100'000);
  EXPECT_TRUE(Says(output(), "Every call hung: 30 timed out after 100 ms"));
}

TEST_F(PressProgram, CtrlCSavesWhatThereIsWithoutWaitingForTimeouts) {
  StartServer({"--fiber_sleep_us=1000000000"});
  Child& press =
      StartPress({"--duration_s=0", "--timeout=1000000", "--html=" + folder_.Path("page")});
  press.AwaitOutput("p50");
  press.Signal(SIGINT);
  EXPECT_EQ(press.Wait(), 1);
  EXPECT_TRUE(Saved().interrupted());
  EXPECT_EQ(Saved().unfinished(), 10);
  EXPECT_TRUE(Says(ReadFile(folder_.Path("page")).value(), "10 unfinished"));
}

TEST_F(PressProgram, AServerThatDiesBreaksItsLimits) {
  Child& server = StartServer();
  Child& press = StartPress(
      {"--duration_s=0", "--limits=cpu<=100%", fmt::format("--server_pid={}", server.pid())});
  press.AwaitOutput("p50");
  server.Signal(SIGKILL);
  server.Wait();
  press.Signal(SIGINT);
  EXPECT_EQ(press.Wait(), 1);
  EXPECT_TRUE(Says(output(), "a server process has ended"));
}

TEST_F(PressProgram, AFlareServerTellsOfItsCpuAndItsQueue) {
  StartServer({"--spin_us=2000"});
  for (const char* scheme : {"flare", "http+pb", "grpc"}) {
    ASSERT_EQ(Press({AddressFlag(scheme), "--warmup_s=0.1", "--limits=memory<=100GB"}), 0)
        << output();
    const Result result = Saved();
    EXPECT_GT(result.server().cpu_percent(), 0);
    EXPECT_GT(result.server_calls().count(), 0);
    EXPECT_GT(result.server_calls().queue_wait_avg_us(), 0);
    EXPECT_GE(result.server_calls().handler_avg_us(), 2000);
    EXPECT_TRUE(Says(output(), "  bottleneck  "));
  }
}

TEST_F(PressProgram, ARestartOfTheServerVoidsItsFigures) {
  Child& server = StartServer();
  Child& press = StartPress({"--duration_s=0", "--rate=10"});
  press.AwaitOutput("p50");
  server.Signal(SIGKILL);
  server.Wait();
  StartServer();
  press.Signal(SIGINT);
  press.Wait();
  EXPECT_FALSE(Saved().has_server());
  EXPECT_TRUE(Says(output(), "the server's own figures are missing"));
}

TEST_F(PressProgram, WithoutMetricsOnlyWhatNeedsThemIsRefused) {
  StartServer().Signal(SIGSTOP);
  EXPECT_EQ(Press({"--rate=10", "--timeout=10"}), 1);
  EXPECT_TRUE(Says(output(), "not measured: /metrics of " + address_.ToString()));
  EXPECT_EQ(Press({"--limits=cpu<=70%", "--timeout=10"}), 2);
  EXPECT_TRUE(Says(output(), "needs --server_pid, or a flare server's /metrics; /metrics of"));
  EXPECT_EQ(Press({"--server_metrics=http://" + address_.ToString(), "--timeout=10"}), 2);

  server_->Signal(SIGCONT);
  EXPECT_EQ(Press({"--server_metrics=off"}), 0);
  EXPECT_FALSE(Saved().has_server() || Saved().has_why_no_metrics());
  EXPECT_EQ(Press({"--server_metrics=http://" + address_.ToString() + "/metrics"}), 0);
  EXPECT_TRUE(Saved().has_server()) << output();
}

TEST_F(PressProgram, ReflectionStandsInForProtoFilesOnEveryProtocol) {
  StartServer();
  for (const char* scheme : {"flare", "http+pb", "grpc", "baidu-std"}) {
    // Of this service, press has no file.
    ASSERT_EQ(Press({AddressFlag(scheme), "--method=Health.Check"}), 0) << output();
    EXPECT_EQ(Saved().settings().calls(), "grpc.health.v1.Health.Check");
    EXPECT_EQ(Saved().ok(), Saved().sent());
  }
  EXPECT_EQ(Press({"--method=Echo", "--request={\"body\": \"hi\"}"}), 0) << output();
  EXPECT_EQ(Press({"--method=Ecko"}), 2);
  EXPECT_TRUE(Says(output(), "in the server's reflection; the nearest are example.protobuf_echo"));
}

TEST_F(PressProgram, AnUnreachableServerIsOneMessage) {
  EXPECT_EQ(Press({"--duration_s=0"}), 2);
  EXPECT_EQ(output(),
            fmt::format("press: cannot reach {}: Connection refused\n", address_.ToString()));
}

TEST_F(PressProgram, MistakesAreRefusedBeforeTheRun) {
  const std::pair<Words, const char*> mistakes[] = {
      {{"--method=Ecko"}, "example.protobuf_echo.EchoService.Echo"},
      {{"--method=Echo", "--request={\"bdy\": 1}"}, "no field \"bdy\"; the nearest are body"},
      {{"--method=Echo:0"}, "weight"},
      {{"--method=Echo", "--body=x"}, "--body does not apply"},
      {{"--server_metrics=9090"}, "auto, off or like"},
      {{"--server_pid=12x"}, "takes process ids"},
      {{"--json=" + folder_.Path("absent/result.json")}, "cannot write"},
      {{"--rate=-1"}, "--rate must be"},
      {{"--max_pending=0"}, "--max_pending must be"},
      {{"--max_pending=1000000", "--body_size=1000000000"}, "lower --max_pending"},
      {{"--arrivals=poisson"}, "without --rate"},
      {{"--start_at=1"}, "a time to come"},
      {{"--http_method=PUT"}, "only to an http:// URL"},
      {{"--stages=1s@10"}, "--duration_s does not apply with --stages"},
      {{"--method=Echo", "--stream_replies=1"}, "no --method streams"},
      {{"--method=Echo", "--request={}", "--request={}"}, "one for each method"},
      {{"--limits=Ecko:p99<=1s"}, "there is no method \"Ecko\""},
      {{"--limits=p99<=+1%"}, "only to press compare"},
      {{"--expect=status=ok"}, "--expect needs a --method"},
      {{AddressFlag("flair")}, "flair"},
      {{"report", folder_.Write("cut.json", "{\"format_version\": 1, \"sent")},
       "cut.json: damaged"},
      {{"compare", "one.json"}, "compare BEFORE AFTER"}};
  for (const auto& [flags, words] : mistakes) {
    EXPECT_EQ(Press(flags), 2) << flags[0];
    EXPECT_TRUE(Says(output(), words));
    EXPECT_EQ(std::ranges::count(output(), '\n'), 1) << output();
  }
}

TEST_F(PressProgram, RunsWithACommonStartMergeIntoOne) {
  StartServer();
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const int64_t start = std::chrono::ceil<std::chrono::seconds>(now + 2s).count();
  const Words paths = {folder_.Path("a"), folder_.Path("b")};
  std::vector<std::unique_ptr<Child>> runs;
  for (const std::string& path : paths) {
    StartPress({"--rate=100", fmt::format("--start_at={}", start), "--json=" + path});
    runs.push_back(std::move(press_));
  }
  for (const auto& run : runs) ASSERT_EQ(run->Wait(), 0) << run->output();
  ASSERT_EQ(Press({"merge", paths[0], paths[1], "--limits=errors<=0"}), 0) << output();
  EXPECT_EQ(Saved().ok(), 60);
  EXPECT_EQ(Saved().settings().rate(), 200);
  EXPECT_GE(Saved().start_unix_s(), start);
  EXPECT_EQ(Press({"compare", paths[0], paths[1], "--json="}), 0);
  EXPECT_TRUE(Says(output(), "p99.99"));
  EXPECT_EQ(Press({"compare", paths[0], paths[0], "--json=", "--limits=p50<=+0%"}), 0);
  EXPECT_EQ(Press({"compare", paths[0], paths[0], "--json=", "--limits=p50<=-1%"}), 1);
}

TEST_F(PressProgram, NoValueOfARepeatedFlagIsLost) {
  StartServer();
  const std::string more =
      "--flagfile=" + folder_.Write("flags", "--limits=p50<=9s\n--limits=p90<=9s\n");
  ASSERT_EQ(Press({"--proto_path=tests/tools/press/data", "--proto_path", "example",
                   "--proto=shop/cart.proto", "--proto=echo/echo.proto", "--method=Echo",
                   "--request=body: 'a,b'", "--method=Remove", "--request={}",
                   "--expect=Echo:reply.body=a,b", "--expect=Remove:status!=ok",
                   "--limits=errors<=0", more, "--rate=200", "--seed=7"}),
            0)
      << output();
  EXPECT_EQ(Saved().methods_size(), 2);
  EXPECT_EQ(Saved().checks_size(), 3);
  EXPECT_EQ(Saved().settings().seed(), 7U);
}

TEST_F(PressProgram, SweepsReachAThousandConnectionsAndTenMegabytes) {
  StartServer();
  ASSERT_EQ(Press({"--sweep=connections=1000,payload=1,10MB", "--max_pending=1", "--duration_s=2"}),
            0)
      << output();
  const Result result = Saved();
  ASSERT_EQ(result.sweeps_size(), 2);
  EXPECT_EQ(result.sweeps(0).steps(0).failed(), 0);
  EXPECT_EQ(result.sweeps(1).steps(1).failed(), 0);
  EXPECT_TRUE(Says(output(), "Sweep over payload"));
}

TEST_F(PressProgram, PressesPlainHttp) {
  StartServer();
  EXPECT_EQ(Press({AddressFlag("http", "/hi"), "--header=A: secret", "--header", "B: 2"}), 0)
      << output();
  EXPECT_EQ(Saved().ok(), Saved().sent());
  EXPECT_FALSE(Says(ToJson(Saved()), "secret"));
  EXPECT_EQ(Press({AddressFlag("http", "/items"), "--body_file=" + folder_.Write("body", "{}")}),
            0);
  EXPECT_EQ(Saved().settings().calls(), "POST");
  EXPECT_EQ(Press({AddressFlag("http", "/absent")}), 1);
  EXPECT_EQ(Saved().failures(0).cause(), "HTTP 404");
}

TEST_F(PressProgram, HelpIsOneScreen) {
  EXPECT_EQ(Press({"--help"}), 0);
  EXPECT_LE(std::ranges::count(output(), '\n'), 30);
  EXPECT_FALSE(Says(output(), "logtostderr"));
}

}  // namespace
}  // namespace flare::press
