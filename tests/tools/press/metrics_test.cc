// What press makes of a server's /metrics. The pages here are written by the tests.

#include <gtest/gtest.h>

#include <atomic>
#include <functional>

#include "flare/fiber/latch.h"
#include "flare/init.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/server.h"
#include "tests/tools/press/says.h"
#include "tools/press/input/http_workload.h"
#include "tools/press/load/run.h"
#include "tools/press/report/bottleneck.h"
#include "tools/press/report/limits.h"
#include "tools/press/report/merge.h"
#include "tools/press/report/result.h"
#include "tools/press/report/text_report.h"

namespace flare::press {
namespace {

using namespace std::chrono_literals;

// Of a server with 4 CPUs. Each call waited 2 ms, and ran for 1 ms.
std::string PageText(double cpu_s, int calls, int start = 1000) {
  return fmt::format(R"(# HELP flare_usable_cpus The affinity mask.
flare_usable_cpus 4
flare_workers 4
process_start_time_seconds {0}
process_cpu_seconds_total {1}
process_resident_memory_bytes 1e+07 1700000000000
of_the_user{{odd="}} \" {{"}} NaN
flare_server_queue_wait_seconds_bucket{{method="a }} b",le="0.001"}} 0
flare_server_queue_wait_seconds_bucket{{method="a }} b",le="0.0025"}} {2}
flare_server_queue_wait_seconds_bucket{{method="a }} b",le="+Inf"}} {2}
flare_server_queue_wait_seconds_sum{{method="a }} b"}} {3}
flare_server_queue_wait_seconds_count{{method="a }} b"}} {2}
flare_server_handler_seconds_sum{{method="a }} b"}} {4}
flare_server_queue_wait_seconds_count{{method="HTTP /metrics"}} {2}
)",
                     start, cpu_s, calls, calls * 0.002, calls * 0.001);
}

RemoteMeter::Page PageAt(std::chrono::seconds time, double cpu_s, int calls, int start = 1000) {
  return {ParseMetricsPage(PageText(cpu_s, calls, start)).value(), "host", SteadyTime(time)};
}

TEST(RemoteMeter, ReportsTheBusiestServerAndTheCallsOfAllCountingEachProcessOnce) {
  Result result;
  result.set_window_s(5);
  ASSERT_TRUE(RemoteMeter::WriteDown(
                  {PageAt(0s, 1, 100), PageAt(0s, 1, 0, 2000), PageAt(0s, 1, 100)},
                  {PageAt(10s, 31, 400), PageAt(10s, 11, 50, 2000), PageAt(10s, 31, 400)}, result)
                  .ok());
  EXPECT_DOUBLE_EQ(result.server().cpu_percent(), 75);
  EXPECT_DOUBLE_EQ(result.server().cpu_s(), 20) << "four CPUs were busy, and the window is 5 s";
  EXPECT_EQ(result.server().memory_bytes(), 2e7);
  EXPECT_EQ(result.server_calls().count(), 350);
  EXPECT_NEAR(result.server_calls().queue_wait_avg_us(), 2000, 0.01);
  EXPECT_NEAR(result.server_calls().handler_avg_us(), 1000, 0.01);
  EXPECT_DOUBLE_EQ(result.server_calls().queue_wait_p99_us(), 2500);
}

TEST(RemoteMeter, NoticesARestartEvenIfTheCountsHaveCaughtUp) {
  for (const auto& later : {PageAt(1s, 9, 900, 1001), PageAt(1s, 1, 900), PageAt(1s, 9, 1)}) {
    Result result;
    EXPECT_TRUE(Says(RemoteMeter::WriteDown({PageAt(0s, 5, 100)}, {later}, result).message(),
                     "host restarted"));
    EXPECT_FALSE(result.has_server());
  }
}

TEST(MetricsPage, ThatCannotBeIsRefused) {
  const std::string good = PageText(1, 1);
  for (const char* line : {"flare_workers\n", "flare_workers NaN\n", "flare_workers -1\n",
                           "flare_workers 1e300\n", "flare_workers 1x\n", "flare_workers{a=\"1 1\n",
                           "flare_server_queue_wait_seconds_bucket{le=\"soon\"} 1\n"}) {
    EXPECT_TRUE(IsRefused(ParseMetricsPage(good + line), "line 15 is malformed")) << line;
  }
  EXPECT_TRUE(IsRefused(ParseMetricsPage(good + "flare_workers 1"), "middle of a line"));
  for (const char* text : {"", "<html>\xff", "process_cpu_seconds_total 1\n"}) {
    EXPECT_TRUE(IsRefused(ParseMetricsPage(text), "not a flare server's"));
  }
}

TEST(Bottleneck, IsWhatIsFullOrElseWhereTheTimeGoes) {
  const auto name = [](double cpu, double workers, double press, double wait_us, double run_us) {
    Result result;
    result.mutable_server()->set_cpu_percent(cpu);
    result.mutable_server()->set_cpus(4);
    result.mutable_press()->set_cpu_percent(press);
    result.mutable_latency_us()->set_avg(10'000);
    result.mutable_server_calls()->set_workers(workers);
    result.mutable_server_calls()->set_queue_wait_avg_us(wait_us);
    result.mutable_server_calls()->set_handler_avg_us(run_us);
    return NameBottleneck(result);
  };
  EXPECT_EQ(name(95, 4, 10, 8000, 100), "the server's CPU");
  EXPECT_EQ(name(25, 1, 10, 8000, 100), "the server's workers: it has 1 for 4 CPUs");
  EXPECT_EQ(name(25, 4, 95, 10, 100), "the CPU of press");
  EXPECT_TRUE(Says(name(25, 4, 10, 8000, 100), "the server's queue, with CPU to spare"));
  EXPECT_TRUE(Says(name(25, 4, 10, 10, 9000), "9.00 ms in the handler"));
  EXPECT_TRUE(Says(name(25, 4, 10, 100, 900), "9.00 ms outside"));
  EXPECT_EQ(NameBottleneck(Result()), "");
}

TEST(Bottleneck, NeverContradictsALimitThatBroke) {
  const auto name = [](double cpu, std::string_view limits, std::string_view first = {}) {
    Result result;
    result.set_sent(100);
    result.set_failed(5);
    result.add_failures()->set_cause("overloaded");
    result.mutable_server()->set_cpu_percent(cpu);
    result.mutable_server()->set_memory_bytes(2e9);
    result.mutable_server_calls()->set_queue_wait_avg_us(8000);
    ApplyLimits(ParseLimits(limits).value(), result);
    return NameBottleneck(result, first);
  };
  EXPECT_TRUE(Says(name(71, "cpu<=80%"), "with CPU to spare"));
  EXPECT_EQ(name(71, "cpu<=70%"), "the server's CPU, which broke its limit");
  EXPECT_EQ(name(95, "cpu<=70%,memory<=1GB", "memory <= 1.00 GB"),
            "the server's memory, which broke its limit");
  EXPECT_EQ(name(10, "errors<=1%"), "calls fail, most with overloaded");
  EXPECT_EQ(name(95, "errors<=1%"), "the server's CPU; calls fail, most with overloaded");
}

class Scraping : public testing::Test {
 protected:
  // Serves what `page` gives for the first request, the second and so on; no page if it is empty.
  Expected<RemoteMeter> Watch(const std::function<std::string(int)>& page) {
    if (page) {
      server_.AddHttpHandler(
          "/metrics", NewHttpGetHandler([this, page](const HttpRequest&, HttpResponse* response,
                                                     HttpServerContext*) {
            response->set_body(page(scrapes_++));
          }));
    }
    server_.AddHttpHandler(
        "/hi", NewHttpGetHandler([](const HttpRequest&, HttpResponse*, HttpServerContext*) {}));
    const Endpoint address = server_.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    EXPECT_TRUE(server_.Start());
    rig_.channel_uri = "http://" + address.ToString();
    return RemoteMeter::Watch({{address}}, false, 60s);
  }

  Result Measure(const std::function<std::string(int)>& page, double duration_s = 0.2) {
    rig_.remote = std::move(Watch(page).value());
    rig_.workload = NewHttpWorkload({"http://a/hi"}).value();
    rig_.host.set_workers(1);
    rig_.interrupted = [this] { return interrupted_.load(); };
    Settings settings;
    settings.set_rate(100);
    settings.set_max_pending(10);
    settings.set_timeout_ms(60'000);
    settings.set_warmup_s(0.1);
    settings.set_duration_s(duration_s);
    Result result = press::Run(rig_, settings).Measure();
    EXPECT_TRUE(FromJson(ToJson(result)));
    return result;
  }

  static Server::Options Bare() {
    Server::Options options;
    options.no_builtin_pages = true;
    return options;
  }

  Runtime runtime_;
  std::atomic<int> scrapes_ = 0;
  std::atomic<bool> interrupted_ = false;
  fiber::Latch released_{1};
  Server server_{Bare()};
  Rig rig_;
};

TEST_F(Scraping, AsksOnlyAtTheEndsOfTheWindow) {
  const Result result = Measure([](int n) { return PageText(1 + n, 100 * n); }, 2.1);
  EXPECT_EQ(scrapes_, 3) << "one is the trial";
  EXPECT_EQ(result.ok(), 210);
  EXPECT_EQ(result.server_calls().count(), 100);
  EXPECT_TRUE(Says(TextReport(Merge({result}).value()), "2.00 ms on average, p99 at most 2.50 ms"));
}

TEST_F(Scraping, APageThatGoesBadCostsTheRunOnlyItsFigures) {
  const Result result = Measure([](int n) { return n < 2 ? PageText(1, 1) : "flare_workers ?\n"; });
  EXPECT_TRUE(Passed(result));
  EXPECT_FALSE(result.has_server());
  EXPECT_TRUE(Says(TextReport(result), "line 1 is malformed"));
}

TEST_F(Scraping, AnInterruptionDoesNotWaitForAPage) {
  const Result result = Measure([this](int n) {
    if (n == 2) {
      interrupted_ = true;
      released_.wait();
    }
    return PageText(1, 1);
  });
  released_.count_down();
  EXPECT_TRUE(Says(TextReport(result), "cancel"));
}

TEST_F(Scraping, AServerWithoutThePageIsNotWatched) {
  EXPECT_TRUE(IsRefused(Watch(nullptr), ": HTTP 404"));
}

TEST_F(Scraping, AHugePageIsNotParsed) {
  EXPECT_TRUE(IsRefused(Watch([](int) { return PageText(1, 1) + std::string(9 << 20, '\n'); }),
                        "it is over 8.00 MB"));
}

}  // namespace
}  // namespace flare::press
