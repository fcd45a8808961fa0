// Schedules and runs, with calls whose behaviour the test sets.

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cmath>

#include "echo.flare.pb.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/server.h"
#include "tests/tools/press/says.h"
#include "tools/press/input/http_workload.h"
#include "tools/press/input/method_workload.h"
#include "tools/press/input/workload.h"
#include "tools/press/load/run.h"
#include "tools/press/report/result.h"

namespace flare::press {
namespace {

using namespace std::chrono_literals;
namespace echo = example::protobuf_echo;

TEST(Schedule, EvenLanesTakeTurns) {
  const Schedule::Plan plan = {.start = SteadyTime(), .rate = 1000, .lanes = 3};
  std::vector<Schedule> lanes = {{plan, 0}, {plan, 1}, {plan, 2}};
  for (int call = 0; call < 100'000; ++call) {
    ASSERT_EQ(lanes[call % 3].due(), SteadyTime(call * 1ms));
    lanes[call % 3].Advance();
  }
}

TEST(Schedule, PoissonGapsAreExponential) {
  Schedule schedule({.start = SteadyTime(), .rate = 1000, .poisson = true, .seed = 1}, 0);
  Histogram gaps;
  while (gaps.count() < 100'000) {
    const SteadyTime last = schedule.due();
    schedule.Advance();
    gaps.Record(schedule.due() - last);
  }
  EXPECT_NEAR(gaps.mean_ns(), 1e6, 2e4);
  EXPECT_NEAR(ToMicros(gaps.Percentile(50)), 1000 * std::log(2), 20);
  EXPECT_NEAR(ToMicros(gaps.Percentile(99)), 1000 * std::log(100), 150);
}

TEST(Schedule, CountsABacklogWithoutVisitingIt) {
  for (const bool poisson : {false, true}) {
    Schedule schedule({.start = SteadyTime(), .rate = 1e7, .poisson = poisson, .seed = 1}, 0);
    EXPECT_NEAR(schedule.SkipTo(SteadyTime(1h)), 3.6e10, poisson ? 1e6 : 0);
    EXPECT_GE(schedule.due(), SteadyTime(1h));
    EXPECT_EQ(schedule.SkipTo(SteadyTime(1h)), 0U);
  }
}

TEST(ProcessMeter, ReportsTheBusiestProcessOrAllTogether) {
  const auto one = ProcessMeter::Watch({getpid(), getpid()}, 0.5).value();
  const auto two = ProcessMeter::Watch({getpid(), getppid()}, 0.1).value();
  EXPECT_DOUBLE_EQ(one.Between({SteadyTime(), {1}}, {SteadyTime(4s), {2}}).cpu_percent(), 50);
  const Usage usage = two.Between({SteadyTime(), {0, 0}}, {SteadyTime(100s), {1, 9}});
  EXPECT_DOUBLE_EQ(usage.cpu_percent(), 90);
  EXPECT_EQ(usage.cpu_s(), 10);
}

using Script = std::function<std::optional<Fault>()>;

class ScriptedWorkload final : public Workload {
 public:
  explicit ScriptedWorkload(Script script) : script_(std::move(script)) {}

  std::string Describe() const override { return "script"; }

  std::unique_ptr<Caller> NewCaller(RpcChannel&, const Settings& settings) const override {
    struct Actor final : Caller {
      Actor(const Settings& settings, const Script& script) : Caller(settings), script(script) {}
      std::optional<Fault> Call() override { return script(); }
      const Script& script;
    };
    return std::make_unique<Actor>(settings, script_);
  }

 private:
  const Script script_;
};

class Echoer : public echo::SyncEchoService {
 public:
  void Echo(const echo::EchoRequest& request, echo::EchoResponse* response,
            RpcServerController* controller) override {
    ++calls;
    if (request.body() == "marked") ++marked;
    response->set_body(canned_body.value_or(request.body()));
    if (!drops_attachments) controller->SetResponseAttachment(controller->GetRequestAttachment());
  }

  std::optional<std::string> canned_body;
  bool drops_attachments = false;
  std::atomic<int> calls = 0;
  std::atomic<int> marked = 0;
};

class Measuring : public testing::Test {
 protected:
  Measuring() {
    server_.AddService(&echoer_);
    rig_.channel_uri = "flare://" + server_.ListenOn(EndpointFromIpv4("127.0.0.1", 0)).ToString();
    rig_.host.set_workers(3);
    rig_.interrupted = [this] { return interrupted_.load(); };
    settings_.set_max_pending(10);
    settings_.set_timeout_ms(60'000);
    settings_.set_duration_s(0.2);
  }

  Result Measure(std::unique_ptr<Workload> workload) {
    EXPECT_TRUE(server_.Start());
    rig_.workload = std::move(workload);
    press::Run run(rig_, settings_);
    Result result = run.Measure();
    released_.count_down();
    EXPECT_TRUE(FromJson(ToJson(result))) << "every call must be in the latencies";
    return result;
  }
  Result Measure(const Script& script) {
    return Measure(std::make_unique<ScriptedWorkload>(script));
  }

  static Runtime::Options TwoGroups() {
    Runtime::Options options;
    options.concurrency_hint = 3;
    options.scheduling_group_size = 2;
    return options;
  }

  Runtime runtime_{TwoGroups()};
  Echoer echoer_;
  Server server_;
  Rig rig_;
  Settings settings_;
  std::atomic<bool> interrupted_ = false;
  fiber::Latch released_{1};  // Opens when the run has been measured.
};

TEST_F(Measuring, AClosedLoopEntersEveryCallThatTheServerSaw) {
  settings_.set_body_size(100);
  settings_.set_attachment_size(50'000);
  const Result result = Measure(NewEchoWorkload(""));
  EXPECT_GT(result.ok(), 0);
  EXPECT_EQ(result.ok(), result.sent());
  EXPECT_EQ(result.sent(), echoer_.calls);
}

TEST_F(Measuring, AnInterruptionBetweenStepsDoesNotWaitForUnfinishedCalls) {
  rig_.workload = std::make_unique<ScriptedWorkload>([this]() -> std::optional<Fault> {
    released_.wait();
    return std::nullopt;
  });
  settings_.set_rate(100);
  settings_.set_timeout_ms(1);
  RunSequence runs(rig_);
  EXPECT_EQ(runs.Measure(settings_).unfinished(), 20);
  interrupted_ = true;
  EXPECT_TRUE(runs.Measure(settings_).interrupted());
  EXPECT_TRUE(runs.HasCallsInFlight());
  released_.count_down();
}

TEST_F(Measuring, TheWarmUpIsLeftOut) {
  settings_.set_rate(1000);
  settings_.set_warmup_s(0.1);
  const Result result = Measure(NewEchoWorkload("hello"));
  EXPECT_EQ(result.ok(), 200);
  EXPECT_EQ(echoer_.calls, 300);
}

TEST_F(Measuring, ACannedReplyIsAFailure) {
  settings_.set_body_size(16);
  echoer_.canned_body = Filler(16);
  const Result result = Measure(NewEchoWorkload(""));
  EXPECT_EQ(result.qps(), 0);
  EXPECT_EQ(result.failures(0).cause(), "wrong reply");
}

TEST_F(Measuring, ALostAttachmentIsAFailure) {
  settings_.set_attachment_size(1);
  echoer_.drops_attachments = true;
  EXPECT_EQ(Measure(NewEchoWorkload("")).failures(0).example(), "the attachment differs");
}

TEST_F(Measuring, AMixFollowsItsWeightsAndUsesEveryRequest) {
  settings_.set_rate(10'000);
  const MethodMix mix = {{{"tests/tools/press/data/two_methods.proto"}, {}, {}},
                         {"Echo:3", "Missing"},
                         {},
                         R"([{"body": "marked"}, {}])"};
  const Result result = Measure(NewMethodWorkload(mix).value());
  // Both margins are over seven standard deviations.
  EXPECT_NEAR(result.ok(), 1500, 150);
  EXPECT_NEAR(echoer_.marked, 750, 160);
  EXPECT_EQ(result.ok(), echoer_.calls);
  EXPECT_EQ(result.failures(0).cause(), "no such method (status 10) in Missing");
}

TEST_F(Measuring, WithoutReflectionTheRefusalSaysWhatToGive) {
  server_.AddProtocol("flare");
  ASSERT_TRUE(server_.Start());
  MethodMix mix = {
      {.protos = {}, .proto_path = {}, .descriptor_sets = {}, .server_uri = rig_.channel_uri},
      {"Cart.Add"},
      {}};
  EXPECT_TRUE(IsRefused(NewMethodWorkload(mix),
                        "Give --proto or --descriptor_set, as gRPC reflection failed: "));
  mix.methods = {"Echo"};
  EXPECT_TRUE(NewMethodWorkload(mix)) << "it is built in";
}

TEST_F(Measuring, PlainHttpSendsWhatItIsGivenAndCountsErrorStatuses) {
  const auto describe = [](const HttpRequest& request, HttpResponse* response, HttpServerContext*) {
    response->set_status(HttpStatus::Conflict);
    response->set_body(fmt::format("{} {} {}", request.query(),
                                   request.headers().TryGet("X-Key").value_or(""), request.body()));
  };
  server_.AddHttpHandler("/items", NewHttpPutHandler(describe));
  rig_.channel_uri.replace(0, rig_.channel_uri.find(':'), "http");
  settings_.set_rate(100);
  const Result result =
      Measure(NewHttpWorkload({"put", "/items?id=7", {"X-Key: a:b"}, "text"}).value());
  EXPECT_EQ(result.failed(), 20);
  EXPECT_EQ(result.failures(0).cause(), "HTTP 409");
  EXPECT_EQ(result.failures(0).example(), "id=7 a:b text");
}

TEST_F(Measuring, RequestsAreCompressedAsAsked) {
  const auto check = [](const HttpRequest& request, HttpResponse* response, HttpServerContext*) {
    if (request.headers().TryGet("Accept-Encoding") != "gzip" || request.body() != "text") {
      response->set_status(HttpStatus::Conflict);
    }
  };
  server_.AddHttpHandler("/items", NewHttpPutHandler(check));
  rig_.channel_uri.replace(0, rig_.channel_uri.find(':'), "http");
  settings_.set_rate(100);
  settings_.set_compression(rpc::COMPRESSION_ALGORITHM_GZIP);
  EXPECT_EQ(Measure(NewHttpWorkload({"put", "/items", {}, "text"}).value()).ok(), 20);
}

TEST_F(Measuring, CallsThatOutliveTheWindowAreNoErrorsAndStretchTheTime) {
  settings_.set_rate(50);
  const Result result = Measure([] {
    this_fiber::SleepFor(300ms);
    return std::nullopt;
  });
  EXPECT_EQ(result.ok(), 10);
  EXPECT_GE(result.elapsed_s(), 0.48);
  EXPECT_EQ(result.qps(), 10 / result.elapsed_s());
}

TEST_F(Measuring, CallsThatNeverEndOrNeverLeaveAreUnfinishedAndKeepTheirAge) {
  settings_.set_rate(1'000'000);
  settings_.set_timeout_ms(2000);
  std::atomic<int> left = 0;
  const Result result = Measure([&] {
    ++left;
    released_.wait();
    return std::nullopt;
  });
  EXPECT_EQ(left, 10) << "max_pending";
  EXPECT_EQ(result.sent(), 200'000);
  EXPECT_EQ(result.unfinished(), 200'000);
  EXPECT_GE(Restore(result.latency_histogram()).min(), 2s);
}

TEST_F(Measuring, AnInterruptionEndsAnEndlessRun) {
  settings_.set_duration_s(0);
  std::atomic<int> left = 0;
  const Result result = Measure([&] {
    const int number = ++left;
    if (number == 110) interrupted_ = true;
    if (number > 100) released_.wait();
    return std::nullopt;
  });
  EXPECT_TRUE(result.interrupted());
  EXPECT_EQ(result.ok(), 100);
  EXPECT_EQ(result.unfinished(), 10);
}

TEST_F(Measuring, CausesAreBoundedAndStillAddUp) {
  settings_.set_rate(5000);
  std::atomic<int> cause = 0;
  const Result result = Measure([&] { return Fault{std::to_string(++cause), "\xff"}; });
  EXPECT_LE(result.failures_size(), 33);
  double failed = 0;
  for (const Failure& failure : result.failures()) failed += failure.count();
  EXPECT_EQ(failed, 1000);
  EXPECT_EQ(result.failed(), 1000);
}

}  // namespace
}  // namespace flare::press
