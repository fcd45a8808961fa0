#include "flare/base/metrics.h"

#include <gtest/gtest.h>

#include <thread>

#include "flare/base/internal/metric_report.h"
#include "flare/base/internal/per_thread.h"

namespace flare {
namespace {

std::string Scrape() { return internal::MetricReport::OfProcess().ToText(); }

TEST(Metrics, ACounterKeepsWhatThreadsAddedAfterTheyExit) {
  Counter counter("jobs_total", "Jobs.");
  for (int wave = 0; wave < 3; ++wave) {
    std::jthread threads[8];
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 1000; ++i) counter.Add();
      });
    }
  }
  counter.Add(-5);
  EXPECT_EQ(Scrape(), "# HELP jobs_total Jobs.\n# TYPE jobs_total counter\njobs_total 24000\n");
}

TEST(Metrics, AThreadTakesTheNumberOfOneThatHasExited) {
  uint32_t numbers[2] = {};
  for (uint32_t& number : numbers) std::thread([&] { number = internal::ThreadNumber(); }).join();
  EXPECT_EQ(numbers[0], numbers[1]);
}

TEST(Metrics, SeriesOfOneNameShareAHeadingAndGoWithTheirObjects) {
  Gauge odd("depth", "Depth.", {{"queue", "a\"b\\\n"}});
  odd.Set(2);
  {
    Gauge plain("depth", "Depth.", {{"queue", "c"}});
    plain.Add(-1.5);
    const std::string text = Scrape();
    EXPECT_EQ(text.find("# TYPE"), text.rfind("# TYPE"));
    EXPECT_NE(text.find("depth{queue=\"c\"} -1.5\n"), std::string::npos) << text;
  }
  EXPECT_EQ(Scrape(), R"(# HELP depth Depth.
# TYPE depth gauge
depth{queue="a\"b\\\\x0a"} 2
)");
}

TEST(Metrics, AHistogramsBucketsAreCumulativeAndIncludeTheirBound) {
  Histogram sizes("size", "Sizes.", {}, {1, 10});
  for (const double size : {1.0, 2.0, 10.0, 11.0}) sizes.Observe(size);
  EXPECT_EQ(Scrape(), R"(# HELP size Sizes.
# TYPE size histogram
size_bucket{le="1"} 1
size_bucket{le="10"} 3
size_bucket{le="+Inf"} 4
size_sum 24
size_count 4
)");
}

TEST(MetricsDeathTest, AMistakeIsNamed) {
  EXPECT_DEATH(Counter("two words", ""), "two words");
  EXPECT_DEATH(Gauge("fine", "", {{"9th", ""}}), "9th");
  EXPECT_DEATH(Histogram("fine", "", {}, {2, 1}), "ascend");
}

}  // namespace
}  // namespace flare
