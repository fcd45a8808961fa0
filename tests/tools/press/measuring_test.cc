// Schedules and runs, with calls whose behaviour the test sets.

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <mutex>
#include <set>

#include "archive.flare.pb.h"
#include "echo.flare.pb.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/server.h"
#include "tests/support/nginx.h"
#include "tests/tools/press/says.h"
#include "tests/tools/press/scratch_folder.h"
#include "tools/press/input/http_workload.h"
#include "tools/press/input/method_workload.h"
#include "tools/press/input/workload.h"
#include "tools/press/load/run.h"
#include "tools/press/report/html_report.h"
#include "tools/press/report/limits.h"
#include "tools/press/report/merge.h"
#include "tools/press/report/result.h"
#include "tools/press/report/text_report.h"

namespace flare::press {
namespace {

using namespace std::chrono_literals;
namespace echo = example::protobuf_echo;

RateCurve Steady(double rate) {
  Settings settings;
  settings.set_rate(rate);
  return RateCurve(settings);
}

TEST(Schedule, FollowsRampsAndPauses) {
  Settings settings;
  settings.set_warmup_s(1);
  ASSERT_TRUE(ParseStages("1s@100,2s@0,2s@0..1000,2s@1000..0,1s@50", settings).ok());
  const Schedule::Plan plan = {.start = SteadyTime(), .curve = RateCurve(settings), .lanes = 2};
  std::vector<int> by_second(9);
  for (Schedule lane : {Schedule(plan, 0), Schedule(plan, 1)}) {
    Schedule skipping = lane;
    uint64_t calls = 0;
    for (; lane.due() < SteadyTime(1h); lane.Advance(), ++calls) {
      ++by_second.at(lane.due().time_since_epoch() / 1s);
    }
    EXPECT_EQ(skipping.SkipTo(SteadyTime(5s)) + skipping.SkipTo(SteadyTime(1h)), calls);
  }
  EXPECT_EQ(by_second, std::vector({100, 100, 0, 0, 250, 750, 750, 250, 50}));
}

TEST(Schedule, EvenLanesTakeTurns) {
  const Schedule::Plan plan = {.start = SteadyTime(), .curve = Steady(1000), .lanes = 3};
  std::vector<Schedule> lanes = {{plan, 0}, {plan, 1}, {plan, 2}};
  for (int call = 0; call < 100'000; ++call) {
    ASSERT_EQ(lanes[call % 3].due(), SteadyTime(call * 1ms));
    lanes[call % 3].Advance();
  }
}

TEST(Schedule, PoissonGapsAreExponential) {
  Schedule schedule({.start = SteadyTime(), .curve = Steady(1000), .poisson = true, .seed = 1}, 0);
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
    Schedule schedule({.start = SteadyTime(), .curve = Steady(1e7), .poisson = poisson, .seed = 1},
                      0);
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
      std::optional<Fault> Call(MessageLog&) override { return script(); }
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
    if (request.body() == "absent") return controller->SetFailed(rpc::STATUS_NOT_FOUND, "no such");
    if (request.body() == "busy") return controller->SetFailed(rpc::STATUS_OUT_OF_SERVICE, "full");
    if (const auto key = controller->GetRequestMetadata().TryGet("x-key")) {
      const std::lock_guard lock(mutex);
      seen.insert(fmt::format("{} {} {}", *key, request.body(),
                              controller->GetRequestMetadata().TryGet("raw-bin").value_or("-")));
    }
    response->set_body(canned_body.value_or(request.body()));
    if (!drops_attachments) controller->SetResponseAttachment(controller->GetRequestAttachment());
  }

  std::optional<std::string> canned_body;
  bool drops_attachments = false;
  std::atomic<int> calls = 0;
  std::atomic<int> marked = 0;
  std::mutex mutex;
  std::set<std::string> seen;
};

class Archive : public streaming::SyncArchive {
  // A message for each byte, 10 ms apart.
  void Download(const streaming::Size& size, StreamWriter<streaming::Chunk> writer,
                RpcServerController*) override {
    for (uint64_t sent = 0; sent < size.bytes(); ++sent) {
      this_fiber::SleepFor(10ms);
      if (!writer.Write({})) return;
    }
  }
  void Upload(StreamReader<streaming::Chunk> reader, streaming::Size* size,
              RpcServerController*) override {
    while (const auto chunk = reader.Read()) size->set_bytes(size->bytes() + chunk->data().size());
  }
  void Shout(StreamReader<streaming::Line> reader, StreamWriter<streaming::Line> writer,
             RpcServerController*) override {
    while (const auto line = reader.Read()) writer.Write(*line);
  }
};

MethodMix Methods(std::vector<std::string> methods, std::vector<std::string> requests) {
  return {{{"tests/tools/press/data/two_methods.proto", "example/streaming/archive.proto"}, {}, {}},
          std::move(methods),
          {},
          std::move(requests)};
}

class Measuring : public testing::Test {
 protected:
  Measuring() {
    server_.AddService(&echoer_);
    server_.AddService(std::make_unique<Archive>());
    address_ = server_.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    UseScheme("flare");
    rig_.host.set_workers(3);
    rig_.interrupted = [this] { return interrupted_.load(); };
    settings_.set_max_pending(10);
    settings_.set_timeout_ms(60'000);
    settings_.set_duration_s(0.2);
  }

  void UseScheme(const std::string& scheme) {
    rig_.channel_uri = scheme + "://" + address_.ToString();
  }

  Result Measure(std::unique_ptr<Workload> workload) {
    if (!std::exchange(started_, true)) {
      EXPECT_TRUE(server_.Start());
    }
    rig_.workload = std::move(workload);
    press::Run run(rig_, settings_);
    Result result = run.Measure();
    if (!released_.try_wait()) released_.count_down();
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
  Endpoint address_;
  bool started_ = false;
  Rig rig_;
  Settings settings_;
  std::atomic<bool> interrupted_ = false;
  fiber::Latch released_{1};  // Opens when the run has been measured.
};

TEST_F(Measuring, AClosedLoopEntersEveryCallThatTheServerSaw) {
  settings_.set_body_size(100);
  settings_.set_attachment_size(50'000);
  const Result result = Measure(NewEchoWorkload("").value());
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
  const Result result = Measure(NewEchoWorkload("hello").value());
  EXPECT_EQ(result.ok(), 200);
  EXPECT_EQ(echoer_.calls, 300);
}

TEST_F(Measuring, ACannedReplyIsAFailure) {
  settings_.set_body_size(16);
  echoer_.canned_body = Filler(16);
  const Result result = Measure(NewEchoWorkload("").value());
  EXPECT_EQ(result.qps(), 0);
  EXPECT_EQ(result.failures(0).cause(), "wrong reply");
}

TEST_F(Measuring, ALostAttachmentIsAFailure) {
  settings_.set_attachment_size(1);
  echoer_.drops_attachments = true;
  EXPECT_EQ(Measure(NewEchoWorkload("").value()).failures(0).example(), "the attachment differs");
}

TEST_F(Measuring, AMixFollowsItsWeightsAndUsesEveryRequest) {
  settings_.set_rate(10'000);
  const MethodMix mix = {{{"tests/tools/press/data/two_methods.proto"}, {}, {}},
                         {"Echo:3", "Missing"},
                         {},
                         {R"([{"body": "marked"}, {}])"}};
  const Result result = Measure(NewMethodWorkload(mix).value());
  // Both margins are over seven standard deviations.
  EXPECT_NEAR(result.ok(), 1500, 150);
  EXPECT_NEAR(echoer_.marked, 750, 160);
  EXPECT_EQ(result.ok(), echoer_.calls);
  EXPECT_EQ(result.failures(0).cause(), "no such method (status 10) in Missing");

  ASSERT_EQ(result.methods_size(), 2);
  EXPECT_EQ(result.methods(0).name(), "example.protobuf_echo.EchoService.Echo");
  EXPECT_EQ(result.methods(0).ok(), result.ok());
  EXPECT_EQ(result.methods(1).failed(), result.failed());
  EXPECT_TRUE(Says(TextReport(result), "\n  Missing  "));
  EXPECT_TRUE(Says(HtmlReport(result), "<td>Missing</td>"));
  Result judged = result;
  ApplyLimits(ParseLimits("Echo:errors<=0,EchoService/Missing:errors<=99%").value(), judged);
  EXPECT_TRUE(judged.checks(0).passed());
  EXPECT_FALSE(judged.checks(1).passed());

  Result other = result;
  other.mutable_hosts(0)->set_pid(2);
  other.mutable_methods()->SwapElements(0, 1);
  EXPECT_EQ(Merge({result, other}).value().methods(0).ok(), 2 * result.ok());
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
  UseScheme("http");
  settings_.set_rate(100);
  const Result result = Measure(
      NewHttpWorkload({"http://a/items?id=7", {}, "put", "text"}, {{"X-Key: a:b"}}).value());
  EXPECT_EQ(result.failed(), 20);
  EXPECT_EQ(result.failures(0).cause(), "HTTP 409");
  EXPECT_EQ(result.failures(0).example(), "id=7 a:b text");
}

TEST_F(Measuring, PlainHttpTakesAWeightedFileAndChecksItsReplies) {
  const auto reply = [](const HttpRequest& request, HttpResponse* response, HttpServerContext*) {
    const std::string key(request.headers().TryGet("X-Key").value_or(""));
    const bool consistent = request.query() == key && request.body() == "n=" + key;
    response->set_body(consistent ? "consistent" : "not so");
  };
  server_.AddHttpHandler("/items", NewHttpPutHandler(reply));
  UseScheme("http");
  settings_.set_rate(2000);
  const ScratchFolder folder;
  const HttpCalls calls = {"http://a", {folder.Write("mix.http", R"(
### put:2
PUT /items?{{counter}}

n={{counter}}
### odd
PUT /items?{{counter}}
X-Key: its own
### gone
GET /absent
)")}};
  const Result result = Measure(
      NewHttpWorkload(calls, {{"x-key: {{counter}}"}, {"reply=consistent", "gone:status=404"}})
          .value());
  ASSERT_EQ(result.methods_size(), 3);
  EXPECT_NEAR(result.methods(0).ok(), 200, 70);  // Seven standard deviations.
  EXPECT_EQ(result.methods(1).ok(), 0);
  EXPECT_EQ(result.failed(), result.methods(1).sent());
  EXPECT_EQ(result.failures(0).cause(), "expected reply=consistent in odd");
  EXPECT_EQ(result.failures(0).example(), "got \"not so\"");
  EXPECT_TRUE(IsRefused(NewHttpWorkload(calls, {{}, {"gon:status=404"}}), "the nearest are gone"));
  EXPECT_TRUE(IsRefused(NewHttpWorkload(calls, {{}, {"status=ok"}}), "is a number"));
}

TEST_F(Measuring, HeadersAreMetadataOnEveryProtocol) {
  settings_.set_rate(10);
  const CallExtras extras = {{"X-Key: a", "x-key: k{{counter}}", "raw-bin: aGk="}};
  for (const char* scheme : {"flare", "baidu-std", "http+pb", "grpc"}) {
    UseScheme(scheme);
    Measure(NewEchoWorkload("e{{counter}}", extras).value());
    Measure(NewMethodWorkload(Methods({"Echo"}, {"body: 'm{{counter}}'"}), extras).value());
    const std::set<std::string> expected = {"a,k0 e0 hi", "a,k1 e1 hi", "a,k0 m0 hi", "a,k1 m1 hi"};
    const std::lock_guard lock(echoer_.mutex);
    EXPECT_EQ(std::exchange(echoer_.seen, {}), expected) << scheme;
  }
  EXPECT_TRUE(IsRefused(NewEchoWorkload("", {{"grpc-timeout: 1S"}}), "reserved"));
  EXPECT_TRUE(IsRefused(NewEchoWorkload("", {{"a: b\r\nc: d"}}), "line break"));
  EXPECT_TRUE(IsRefused(NewEchoWorkload("", {{"raw-bin: {{uuid}}"}}), "base64"));
  EXPECT_FALSE(Says(NewEchoWorkload("", {{"Bearer secret"}}).error().message(), "secret"));
}

TEST_F(Measuring, ASeedGivesTheSameRequestsHoweverTheyAreSpread) {
  settings_.set_rate(500);
  const auto requests = [&](uint32_t seed, uint32_t workers) {
    rig_.host.set_workers(workers);
    const MethodMix mix = Methods({"Echo"}, {R"({"body": "{{uuid}}"} {"body": "z{{zipf 99}}"})"});
    Measure(NewMethodWorkload(mix, {{"x-key: {{counter}}"}, {}, seed}).value());
    const std::lock_guard lock(echoer_.mutex);
    return std::exchange(echoer_.seen, {});
  };
  const std::set<std::string> first = requests(7, 1);
  EXPECT_EQ(first.size(), 100U);
  EXPECT_EQ(requests(7, 3), first);
  EXPECT_NE(requests(8, 1), first);
}

TEST_F(Measuring, AFailedExpectationIsAFailureAndAnExpectedStatusIsNot) {
  settings_.set_rate(50);
  const auto measure = [&](const std::string& body, const std::vector<std::string>& checks) {
    return Measure(
        NewMethodWorkload(Methods({"Echo"}, {"body: '" + body + "'"}), {{}, checks}).value());
  };
  EXPECT_EQ(measure("absent", {}).failures(0).cause(), "not found (status 305)");
  EXPECT_EQ(measure("absent", {"status=ok|not_found", "reply.body=hi"}).ok(), 10);
  EXPECT_EQ(measure("hi", {"status=ok|not_found", "reply.body=hi"}).ok(), 10);
  EXPECT_EQ(measure("ho", {"Echo:reply.body=hi"}).failures(0).cause(), "expected reply.body=hi");
  EXPECT_EQ(measure("hi", {"status=305"}).failed(), 10);
  // gRPC's servers and proxies answer so when they are overloaded.
  EXPECT_EQ(measure("busy", {}).failures(0).cause(), "unavailable (status 14)");
}

TEST_F(Measuring, StreamsOfEachKindAreCountedAndTimed) {
  settings_.set_rate(300);
  MethodMix mix =
      Methods({"Download", "Upload", "Shout"}, {"bytes: 3", "data: 'ab'", "text: '{{counter}}'"});
  mix.streams = StreamPlan{.requests = 4, .interval = 5ms};
  const CallExtras extras = {{},
                             {"Download:messages=3", "Upload:reply.bytes=8", "Shout:messages=4"}};
  for (const char* scheme : {"flare", "grpc"}) {
    UseScheme(scheme);
    const Result result = Measure(NewMethodWorkload(mix, extras).value());
    ASSERT_EQ(result.ok(), 60) << TextReport(result);
    const Streams& download = result.methods(0).streams();
    EXPECT_GE(Restore(download.first_histogram()).min(), 10ms);
    EXPECT_GE(Restore(result.methods(1).streams().first_histogram()).min(), 15ms);
    EXPECT_FALSE(result.methods(1).streams().has_gap_us());
    EXPECT_LE(download.received(), 3 * result.methods(0).ok());
    EXPECT_EQ(download.received_per_s(), download.received() / 0.2);
    EXPECT_TRUE(Says(TextReport(result), "\nStreams\n"));
  }
}

TEST_F(Measuring, AnEndlessStreamIsHungUpOnAndItsGapsAddUp) {
  settings_.set_max_pending(1);
  settings_.set_duration_s(0);
  MethodMix mix = Methods({"Download"}, {"bytes: 1000000000"});
  mix.streams = StreamPlan{.replies = 5};
  double ok = 0;
  rig_.on_second = [&](const Second& second) { interrupted_ = (ok += second.ok()) >= 2; };
  const Result result = Measure(NewMethodWorkload(mix).value());
  EXPECT_EQ(result.failed(), 0);
  const Streams& streams = result.streams();
  EXPECT_NEAR(streams.received(), 5 * result.ok(), 5);
  EXPECT_NEAR(static_cast<double>(Restore(streams.gap_histogram()).count()), 4 * result.ok(), 4);
  const double waited_ns = streams.first_histogram().sum_ns() + streams.gap_histogram().sum_ns();
  EXPECT_GE(waited_ns, 1e7 * streams.received());
}

TEST_F(Measuring, AWritingStreamEndsWhenItsReplyIsRejected) {
  settings_.set_rate(10);
  MethodMix mix = Methods({"Shout"}, {"text: 'a'"});
  mix.streams = StreamPlan{.requests = 1000, .interval = 1h};
  EXPECT_EQ(Measure(NewMethodWorkload(mix, {{}, {"reply.text=b"}}).value()).failed(), 2);
}

TEST_F(Measuring, AProxysRoutineGoawayIsNoErrorAndItsResendsAreReported) {
  const test::Nginx nginx({.pass = test::Nginx::Pass::kGrpc,
                           .servers = {address_},
                           .directives = "keepalive_requests 5;",
                           .upstream_directives = "keepalive 16;"});
  rig_.channel_uri = nginx.Uri("grpc");
  settings_.set_duration_s(0);
  double ok = 0;
  rig_.on_second = [&](const Second& second) { interrupted_ = (ok += second.ok()) >= 200; };
  const Result result =
      Measure(NewMethodWorkload(Methods({"Echo:9", "Download"}, {"{}", "bytes: 1"})).value());
  EXPECT_EQ(result.failed(), 0) << TextReport(result);
  EXPECT_GT(result.resent(), 0);
  EXPECT_TRUE(Says(TextReport(result), "  resent  "));
}

TEST_F(Measuring, EachStageHasTheCallsThatWereDueInIt) {
  settings_.set_warmup_s(0.1);
  ASSERT_TRUE(ParseStages("200ms@100,100ms@1000,200ms@100,200ms@0..400", settings_).ok());
  const Result result = Measure(NewEchoWorkload("").value());
  ASSERT_EQ(result.stages_size(), 4);
  const double due[] = {20, 100, 20, 40};
  for (int i = 0; i < 4; ++i) {
    EXPECT_NEAR(result.stages(i).ok(), due[i], 1) << i;
    EXPECT_EQ(result.stages(i).has_recovery(), i == 2);
  }
  EXPECT_TRUE(Says(TextReport(result), "0/s to 400/s"));
  EXPECT_TRUE(Says(HtmlReport(result), "offered"));
  Result other = result;
  other.mutable_hosts(0)->set_pid(2);
  EXPECT_EQ(Merge({result, other}).value().stages(1).ok(), 2 * result.stages(1).ok());
}

TEST_F(Measuring, CallsThatAnInterruptionCutShortAreNoErrorsOfTheirStage) {
  ASSERT_TRUE(ParseStages("100ms@100,100ms@200,100s@100", settings_).ok());
  settings_.set_max_pending(1000);
  std::atomic<int> calls = 0;
  const Result result = Measure([&] {
    if (++calls > 35) interrupted_ = true;
    released_.wait();
    return std::nullopt;
  });
  EXPECT_EQ(ErrorPercent(result.stages(0)), 0);
}

TEST_F(Measuring, CallsThatHangFromTheWarmUpOnAreSaidToHang) {
  settings_.set_warmup_s(1);
  settings_.set_timeout_ms(1);
  const Result result = Measure([&] {
    released_.wait();
    return std::nullopt;
  });
  EXPECT_TRUE(Says(Headline(result), "Every call hung"));
  EXPECT_FALSE(Passed(result));
}

TEST_F(Measuring, RequestsAreCompressedAsAsked) {
  const auto check = [](const HttpRequest& request, HttpResponse* response, HttpServerContext*) {
    if (request.headers().TryGet("Accept-Encoding") != "gzip" || request.body() != "text") {
      response->set_status(HttpStatus::Conflict);
    }
  };
  server_.AddHttpHandler("/items", NewHttpPutHandler(check));
  UseScheme("http");
  settings_.set_rate(100);
  settings_.set_compression(rpc::COMPRESSION_ALGORITHM_GZIP);
  EXPECT_EQ(Measure(NewHttpWorkload({"http://a/items", {}, "put", "text"}).value()).ok(), 20);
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

TEST_F(Measuring, TheWindowHasAllCallsThatLeftBeforeTheInterruption) {
  settings_.set_duration_s(0);
  fiber::Latch asked(1);
  fiber::Latch all_left(110);
  // The run is held up just as it asks.
  rig_.interrupted = [&] {
    if (!asked.try_wait()) asked.count_down();
    all_left.wait();
    return true;
  };
  std::atomic<int> left = 0;
  const Result result = Measure([&] {
    asked.wait();
    const int number = ++left;
    all_left.count_down();
    if (number > 100) released_.wait();
    return std::nullopt;
  });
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
