// press compare, on runs that are made up.

#include <gtest/gtest.h>

#include "tests/tools/press/says.h"
#include "tests/tools/press/steady_run.h"
#include "tools/press/report/compare.h"
#include "tools/press/report/text_report.h"

namespace flare::press {
namespace {

using namespace std::chrono_literals;

// Its seconds lie above and below its figures in turn, by the share `swing`.
Result SwingingRun(uint64_t calls, Nanoseconds latency, double swing = 0) {
  Result result = SteadyRun(calls, latency);
  for (int i = 1; i <= 10; ++i) {
    const double factor = i % 2 == 0 ? 1 + swing : 1 - swing;
    Second& second = *result.add_series();
    second.set_end_s(i);
    second.set_qps(result.qps() * factor);
    second.set_p50_us(ToMicros(latency) * factor);
    second.set_p99_us(ToMicros(latency) * factor);
  }
  return result;
}

Comparison Judge(const Result& before, const Result& after, std::string_view limits) {
  return Compare(before, after, ParseLimits(limits).value()).value();
}

TEST(Gate, ShowsTheChangeAndJudgesNothingWithoutLimits) {
  const Comparison comparison = Judge(SteadyRun(1250, 1ms), SteadyRun(1000, 2ms), "");
  EXPECT_TRUE(Says(TablesAsText(comparison.tables), "125/s    100/s   -20.0%"));
  EXPECT_TRUE(Says(TablesAsText(comparison.tables), "1.00 ms  2.00 ms  +100.0%"));
  EXPECT_TRUE(comparison.passed);
  EXPECT_TRUE(Says(comparison.headline, "nothing was judged"));
}

TEST(Gate, FailsOnAChangeBeyondALimitInItsDirection) {
  const Result base = SwingingRun(1000, 7ms);
  const char* limits = "p99<=+20%,qps>=-5%";
  EXPECT_TRUE(Judge(base, SwingingRun(960, 8ms), limits).passed);
  EXPECT_TRUE(Judge(base, SwingingRun(2000, 1ms), limits).passed);
  EXPECT_EQ(Judge(base, SwingingRun(1000, 306ms), limits).headline,
            "Regression: broke p99 <= +20%.");
  EXPECT_EQ(Judge(base, SwingingRun(940, 7ms), limits).headline, "Regression: broke qps >= -5%.");
  EXPECT_FALSE(Judge(base, base, "p99<=6ms").passed);
  EXPECT_FALSE(Judge(base, base, "cpu<=+10%").passed) << "it was not measured";
}

TEST(Gate, SaysHowLargeTheNoiseIsAndExcusesOnlyWhatLiesWithinIt) {
  // The standard error of each run is 6% / sqrt(9), so the noise is 3 * 2% * sqrt(2).
  const Result base = SwingingRun(1000, 1ms, 0.06);
  const Comparison within = Judge(base, SwingingRun(920, 1ms, 0.06), "qps>=-5%");
  EXPECT_TRUE(within.passed);
  EXPECT_TRUE(Says(TablesAsText(within.tables), "within the noise: -8.0%, with noise of +/-8.5%"));
  EXPECT_FALSE(Judge(base, SwingingRun(910, 1ms, 0.06), "qps>=-5%").passed);
}

TEST(Gate, AnErraticRunCannotExcuseALargeRegression) {
  EXPECT_FALSE(Judge(SwingingRun(1000, 1ms), SwingingRun(500, 1ms, 1), "qps>=-5%").passed);
}

TEST(Gate, FailingFastIsNoGain) {
  Result failing = SteadyRun(1000, 1ms);
  failing.set_ok(990);
  failing.set_failed(10);
  EXPECT_TRUE(Says(Judge(SteadyRun(1000, 2ms), failing, "p50<=+20%").headline, "broke errors"));
  EXPECT_TRUE(Judge(SteadyRun(1000, 2ms), failing, "p50<=+20%,errors<=+2%").passed);
}

TEST(Gate, ASearchThatFoundNoCapacityIsARegression) {
  Result before = SteadyRun(1000, 1ms);
  before.mutable_search()->set_capacity(100);
  Result after = before;
  EXPECT_TRUE(Judge(before, after, "p50<=+20%").passed);
  after.mutable_search()->clear_capacity();
  EXPECT_EQ(Judge(before, after, "p50<=+20%").headline, "Regression: no capacity was found.");
  EXPECT_FALSE(Judge(before, after, "p50<=+20%").passed);
}

TEST(Gate, ARareMethodThatFailsFastIsNoGain) {
  Result before = SteadyRun(10'000, 1ms);
  (*before.add_methods() = SteadyRun(9995, 1ms)).set_name("shop.Cart.Get");
  (*before.add_methods() = SteadyRun(5, 1ms)).set_name("shop.Cart.Add");
  Result after = before;
  after.set_failed(5);
  after.mutable_methods(1)->set_ok(0);
  after.mutable_methods(1)->set_failed(5);
  EXPECT_FALSE(Judge(before, after, "Add:p50<=+20%").passed);
  EXPECT_EQ(Hold(ParseLimits("Add:p50<=1s").value()[0], after).measured(), "no call succeeded");
}

TEST(Gate, HoldsOneMethodToItsLimit) {
  const auto mix = [](Nanoseconds add) {
    Result result = SteadyRun(1000, 1ms);
    (*result.add_methods() = SteadyRun(999, 1ms)).set_name("shop.Cart.Get");
    (*result.add_methods() = SteadyRun(1, add)).set_name("shop.Cart.Add");
    return result;
  };
  EXPECT_TRUE(Judge(mix(1ms), mix(2ms), "p50<=+20%,Get:p50<=+20%").passed);
  EXPECT_FALSE(Judge(mix(1ms), mix(2ms), "Add:p50<=+20%").passed);
  EXPECT_TRUE(IsRefused(Compare(mix(1ms), mix(1ms), ParseLimits("Ad:p50<=+20%").value()),
                        "the nearest are shop.Cart.Add"));
}

}  // namespace
}  // namespace flare::press
