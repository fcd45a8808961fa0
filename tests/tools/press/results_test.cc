// What press makes of its measurements. The servers here are simulated.

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "tests/tools/press/says.h"
#include "tests/tools/press/steady_run.h"
#include "tools/press/input/file.h"
#include "tools/press/load/search.h"
#include "tools/press/load/sweep.h"
#include "tools/press/report/compare.h"
#include "tools/press/report/html_report.h"
#include "tools/press/report/merge.h"
#include "tools/press/report/result.h"
#include "tools/press/report/text_report.h"

namespace flare::press {
namespace {

using namespace std::chrono_literals;

TEST(Histogram, KeepsThreeDigitsAndNeverUnderstates) {
  std::mt19937_64 random(1);
  std::vector<Nanoseconds> durations;
  Histogram histogram;
  for (int i = 0; i < 10'000; ++i) {
    durations.emplace_back(
        std::llround(std::pow(10, std::uniform_real_distribution(3., 12.)(random))));
    histogram.Record(durations.back());
  }
  std::ranges::sort(durations);
  for (int rank = 1; rank <= 10'000; rank += 9) {
    const Nanoseconds exact = durations[rank - 1];
    ASSERT_GE(histogram.Percentile(rank / 100.), exact);
    ASSERT_LE(histogram.Percentile(rank / 100.), exact + exact / 1000);
  }
  EXPECT_EQ(histogram.min(), durations.front());
  EXPECT_EQ(histogram.Percentile(100), durations.back());
}

TEST(Histogram, TakesAnyDurationAndCanBeUsedAgain) {
  Histogram histogram;
  histogram.Record(-1s);
  histogram.Record(Nanoseconds::max());
  EXPECT_EQ(histogram.min(), 0ns);
  EXPECT_EQ(histogram.max(), Histogram::kLongest);
  histogram.Clear();
  EXPECT_TRUE(histogram.Buckets().empty());
  EXPECT_EQ(histogram.Percentile(99), 0ns);
}

TEST(SavedResult, ComesBackAsItWasWithCountsAsNumbers) {
  const Result result = SteadyRun(5'000'000'000, 1234567ns);
  EXPECT_TRUE(Says(ToJson(result), "\"sent\": 5000000000,"));
  EXPECT_EQ(FromJson(ToJson(result)).value().SerializeAsString(), result.SerializeAsString());
}

TEST(SavedResult, OfVersion1IsStillRead) {
  const Result result = LoadResult("tests/tools/press/data/result_v1.json").value();
  EXPECT_EQ(result.sent(), 20);
  EXPECT_EQ(result.settings().rate(), 10);
  EXPECT_EQ(result.series_size(), 2);
  EXPECT_EQ(ToMicros(Restore(result.latency_histogram()).Percentile(50)),
            result.latency_us().p50());
  EXPECT_EQ(Merge({result}).value().lag_us().p90(), result.lag_us().p90());
}

TEST(SavedResult, FromBeforeServerMetricsLosesNoField) {
  const std::string path = "tests/tools/press/data/sweep_v1.json";
  const Result result = LoadResult(path).value();
  EXPECT_EQ(std::ranges::count(ToJson(result), ':'),
            std::ranges::count(ReadFile(path).value(), ':'));
  EXPECT_TRUE(result.sweeps(0).steps(1).has_server());
  EXPECT_TRUE(Says(TextReport(result), "Sweep over pending"));
}

TEST(SavedResult, OfVersion1OpensWholeInEveryCommand) {
  for (const std::string name : {"result", "sweep", "search", "closed", "merged"}) {
    const std::string path = fmt::format("tests/tools/press/data/{}_v1.json", name);
    const Result result = LoadResult(path).value();
    EXPECT_EQ(std::ranges::count(ToJson(result), ':'),
              std::ranges::count(ReadFile(path).value(), ':'));
    EXPECT_TRUE(Says(HtmlReport(result), "Pressed from"));
    const Comparison same = Compare(result, result).value();
    EXPECT_TRUE(Says(TablesAsText(same.tables), "+0.0%"));
    if (name == "sweep") continue;
    EXPECT_TRUE(Compare(result, result, ParseLimits("p50<=+1%,qps>=-1%").value()).value().passed);
    EXPECT_TRUE(IsRefused(Compare(result, result, ParseLimits("Echo:p50<=+1%").value()),
                          "no figures by method"));
    if (name == "search") continue;
    Result current = result;
    current.set_name("Echo");
    current.clear_hosts();
    const Result sum = Merge({result, current}).value();
    EXPECT_EQ(sum.sent(), 2 * result.sent());
    EXPECT_EQ(sum.latency_us().p99(), result.latency_us().p99());
    EXPECT_TRUE(MethodsOf(sum).empty()) << "they would cover only some of the calls";
  }
}

TEST(SavedResult, MayHaveNewFieldsButNotANewerVersion) {
  EXPECT_TRUE(FromJson("{\"novel\": [1]," + ToJson(SteadyRun(1, 1ms)).substr(1)));
  EXPECT_TRUE(IsRefused(FromJson(R"({"format_version": 2, "sent": {}})"), "newer than this press"));
}

TEST(SavedResult, ThatIsDamagedIsRefused) {
  const Result good = SteadyRun(100, 1ms);
  EXPECT_TRUE(IsRefused(FromJson(ToJson(good).substr(0, 200)), "damaged"));
  EXPECT_TRUE(IsRefused(FromJson(R"({"format_version": 1})"), "damaged"));
  EXPECT_TRUE(IsRefused(FromJson("{}"), "not a result of press"));
  const auto damaged = [&](auto damage) {
    Result result = good;
    damage(result);
    return FromJson(ToJson(result));
  };
  EXPECT_TRUE(IsRefused(damaged([](Result& r) { r.set_ok(99); }), "sent is not ok + failed"));
  EXPECT_TRUE(IsRefused(damaged([](Result& r) { r.mutable_latency_histogram()->add_counts(1); }),
                        "malformed"));
  EXPECT_TRUE(
      IsRefused(damaged([](Result& r) { r.mutable_latency_histogram()->set_values_ns(0, 1e300); }),
                "malformed"));
  EXPECT_TRUE(IsRefused(damaged([](Result& r) { r.clear_latency_histogram(); }), "every call"));
  EXPECT_TRUE(IsRefused(damaged([](Result& r) { r.mutable_search()->set_limit("x"); }), "a step"));
}

TEST(Merge, AddsHistogramsAndNeverAveragesPercentiles) {
  const Result sum = Merge({SteadyRun(9800, 1ms, 1), SteadyRun(200, 1s, 2)}).value();
  EXPECT_EQ(sum.sent(), 10'000);
  EXPECT_EQ(sum.qps(), 1000);
  EXPECT_NEAR(sum.latency_us().p90(), 1000, 1);
  EXPECT_EQ(sum.latency_us().p99(), 1e6);
  EXPECT_DOUBLE_EQ(sum.latency_us().avg(), 20'980);
  EXPECT_TRUE(sum.warnings().empty());
}

TEST(Merge, DoesNotAddTheRatesOfRunsThatTookTurns) {
  Result later = SteadyRun(1000, 1ms, 2);
  later.set_start_unix_s(1010);
  const Result sum = Merge({later, SteadyRun(1000, 1ms, 1)}).value();
  EXPECT_EQ(sum.qps(), 100);
  EXPECT_TRUE(Says(TextReport(sum), "pressed together for only 0.0 s of 20.0 s"));
}

TEST(Merge, RefusesWhatWouldMislead) {
  EXPECT_TRUE(IsRefused(Merge({SteadyRun(1, 1ms), SteadyRun(1, 1ms)}), "given twice"));
  Result open = SteadyRun(1, 1ms, 2);
  *open.mutable_lag_histogram() = Save({});
  EXPECT_TRUE(IsRefused(Merge({SteadyRun(1, 1ms), open}), "an open loop and a closed one"));
}

TEST(Merge, KnowsARunThatIsAlreadyPartOfAMerge) {
  Result later = SteadyRun(1, 1ms, 2);
  later.set_start_unix_s(1000.01);
  const Result both = Merge({SteadyRun(1, 1ms, 1), later}).value();
  EXPECT_TRUE(IsRefused(Merge({both, later}), "given twice"));
}

TEST(Merge, SaysWhereItsPartsDiffer) {
  const auto report = [](auto change) {
    Result first = SteadyRun(1, 1ms, 1);
    first.mutable_server()->set_cpu_percent(10);
    Result second = SteadyRun(1, 1ms, 2);
    change(second);
    return TextReport(Merge({first, second}).value());
  };
  EXPECT_FALSE(Says(report([](Result&) {}), "warning"));
  EXPECT_TRUE(Says(report([](Result& run) { run.mutable_settings()->set_attachment_size(1); }),
                   "the same calls"));
  EXPECT_TRUE(Says(report([](Result& run) { run.mutable_settings()->set_server_addr("other"); }),
                   "the same address"));
  EXPECT_TRUE(Says(report([](Result& run) { run.set_why_no_metrics("it is down"); }),
                   "not every run could measure its server: it is down"));
}

TEST(Interruption, ExcusesOnlyTheCallsThatStillHadTime) {
  Result result = SteadyRun(900, 1ms);
  result.mutable_settings()->set_rate(100);
  result.mutable_settings()->set_timeout_ms(1000);
  result.set_interrupted(true);
  result.set_unfinished(100);
  Conclude(result);
  EXPECT_EQ(ErrorPercent(result), 0);
  result.set_unfinished(1100);
  Conclude(result);
  EXPECT_EQ(ErrorPercent(result), 50);
}

TEST(Interruption, IsNamedAboveASweep) {
  const Result result = RunSweeps({}, ParseSweeps("pending=1,2").value(), [](const Settings&) {
    Result step = SteadyRun(1, 1ms);
    step.set_interrupted(true);
    return step;
  });
  EXPECT_TRUE(Says(TextReport(result), "until interrupted"));
}

TEST(Limits, DecideWhetherARunPassed) {
  const auto passes = [](Result result, std::string_view limits) {
    ApplyLimits(ParseLimits(limits).value(), result);
    return Passed(result);
  };
  Result result = SteadyRun(1000, 5ms);
  EXPECT_TRUE(passes(result, "p99<=5ms,errors<=0,qps>=100"));
  EXPECT_FALSE(passes(result, "p99<=5ms,avg<=4ms"));
  EXPECT_FALSE(passes(result, "qps>=101"));
  EXPECT_FALSE(passes(result, "cpu<=70%")) << "it was not measured";
  result.set_ok(998);
  result.set_unfinished(2);
  EXPECT_FALSE(passes(result, "errors<=0.1%"));
  result.set_ok(0);
  EXPECT_FALSE(passes(result, ""));
}

TEST(Warnings, SayWhenPressShapedTheFigures) {
  const auto report = [](double cpu_percent, Nanoseconds lag, double held) {
    Result result = SteadyRun(1000, 5ms);
    result.mutable_press()->set_cpu_percent(cpu_percent);
    *result.mutable_lag_histogram() = SteadyRun(1000, lag).latency_histogram();
    result.set_held(held);
    Conclude(result);
    return TextReport(result);
  };
  EXPECT_FALSE(Says(report(50, 20us, 0), "warning"));
  EXPECT_TRUE(Says(report(97, 20us, 0), "warning: press used 97.0% of its CPUs"));
  EXPECT_TRUE(Says(report(50, 2ms, 0), "warning: press ran 2.00 ms behind its plan"));
  EXPECT_TRUE(Says(report(50, 2ms, 500), "raise --max_pending"));
}

// A queue in front of one CPU that needs 500 us for a call.
Result Simulate(const Settings& settings) {
  constexpr double kTopRate = 2000;
  const double load = settings.rate() / kTopRate;
  const double latency_ns = load < 0.999 ? 500'000 / (1 - load) : 1e9;
  Result result =
      SteadyRun(std::llround(settings.rate() * 10), Nanoseconds(std::llround(latency_ns)));
  *result.mutable_settings() = settings;
  result.set_ended_in_window(std::min(result.sent(), kTopRate * 10));
  result.mutable_server()->set_cpu_percent(100 * std::min(load, 1.0));
  return result;
}

Result SearchFrom(double rate, std::string_view limits, const Trial& trial = Simulate) {
  Settings first;
  first.set_rate(rate);
  first.set_duration_s(1);
  return FindCapacity(first, ParseLimits(limits).value(), trial);
}

TEST(Search, FindsTheCapacityFromBelowOrAboveAndConfirmsIt) {
  for (const double first_rate : {1, 100, 1400, 1'000'000}) {
    const Result result = SearchFrom(first_rate, "p99<=10ms,cpu<=70%");
    EXPECT_LE(result.search().capacity(), 1400);
    EXPECT_GE(result.search().capacity(), 1400 / 1.01);
    EXPECT_EQ(result.search().limit(), "cpu <= 70.0%");
    EXPECT_EQ(result.settings().rate(), result.search().capacity());
    EXPECT_EQ(result.settings().duration_s(), 3);
    EXPECT_TRUE(Passed(result));
  }
}

TEST(Search, NamesTheLimitThatBreaksFirst) {
  const Result result = SearchFrom(100, "cpu<=70%,p99<=1ms");
  EXPECT_NEAR(result.search().capacity(), 990, 10);
  EXPECT_TRUE(Says(TextReport(result), "First to break: p99 <= 1.00 ms (1.0"));
}

TEST(Search, DoesNotBlameKeepingUpThatHadAllItsRoom) {
  const Result result = SearchFrom(100, "p99<=2ms", [](Settings settings) {
    const double rate = settings.rate();
    if (rate > 1000) settings.set_rate(10'000);  // A cliff, at which both limits break.
    Result run = Simulate(settings);
    run.mutable_settings()->set_rate(rate);
    return run;
  });
  EXPECT_EQ(result.search().limit(), "p99 <= 2.00 ms");
}

TEST(Search, WithoutLimitsStopsWhereTheServerFallsBehind) {
  const Result result = SearchFrom(100, "");
  EXPECT_EQ(result.search().capacity(), 2000);
  EXPECT_TRUE(Says(result.search().limit(), "kept_up"));
}

TEST(Search, BacksOffFromARateThatHoldsOnlyBriefly) {
  const Result result = SearchFrom(100, "cpu<=70%,memory<=1GB", [](const Settings& settings) {
    Result run = Simulate(settings);
    if (settings.duration_s() > 1 && settings.rate() > 1200)
      run.mutable_server()->set_memory_bytes(2e9);
    return run;
  });
  EXPECT_LE(result.search().capacity(), 1200);
  EXPECT_GE(result.search().capacity(), 1000);
  EXPECT_EQ(result.search().limit(), "memory <= 1.00 GB");
}

TEST(Search, FailsWhenNoRateKeepsTheLimits) {
  const Result result = SearchFrom(100, "p50<=100us");
  EXPECT_FALSE(Passed(result));
  EXPECT_TRUE(
      Says(Headline(result), "No rate was confirmed within the limits. First to break: p50"));
}

TEST(Search, ClaimsNothingWhenInterrupted) {
  const Result result = SearchFrom(100, "cpu<=70%", [](const Settings& settings) {
    Result run = Simulate(settings);
    run.set_interrupted(settings.rate() > 300);
    return run;
  });
  EXPECT_FALSE(result.search().has_capacity());
  EXPECT_EQ(result.search().steps_size(), 2);
}

TEST(Sweep, VariesOneSettingAtATimeAndMakesATableForEach) {
  Settings base;
  base.set_max_pending(10);
  base.set_body_size(16);
  std::string seen;
  const auto sweeps = ParseSweeps("connections=2,50,pending=3,payload=1kB").value();
  const Result result = RunSweeps(base, sweeps, [&](const Settings& settings) {
    seen += fmt::format("{}/{}/{} ", settings.connections(), settings.max_pending(),
                        settings.body_size());
    return SteadyRun(100, 1ms);
  });
  EXPECT_EQ(seen, "2/10/16 50/50/16 0/3/16 0/10/1000 ");
  EXPECT_EQ(Tabulate(result).size(), 3U);
  EXPECT_TRUE(Says(HtmlReport(result), "Latency against payload"));
}

TEST(Sweep, OverPlainHttpConnectionsHasOneCallOnEach) {
  Settings base;
  base.set_rate(100);
  base.set_server_addr("http://127.0.0.1:1/");
  base.set_max_pending(10);
  const Result result = RunSweeps(base, ParseSweeps("connections=2").value(), Simulate);
  EXPECT_EQ(result.settings().max_pending(), 2U);
}

// Seconds 0 to 2 and 3 to 8 have the usual load, and the slices after the spike are as `after`
// says:
// '.' is normal, 's' slow, 'e' has errors, and ' ' no calls. Further ones are like its last.
std::optional<double> RecoveryS(std::string_view stages, std::string_view after) {
  Result result;
  EXPECT_TRUE(ParseStages(stages, *result.mutable_settings()).ok());
  for (const Stage& stage : result.settings().stages()) {
    (*result.add_stages() = SteadyRun(100, 1ms)).set_window_s(stage.duration_s());
  }
  std::map<int64_t, Slice> slices;
  for (size_t i = 0; i < 50; ++i) {
    const char kind = after[std::min(i, after.size() - 1)];
    if (kind == ' ') continue;
    slices[30 + static_cast<int64_t>(i)] = {10, kind == 'e' ? 1. : 0., kind == 's' ? 3e7 : 1.5e7};
  }
  JudgeRecoveries(slices, result);
  const Result& last = *result.stages().rbegin();
  if (!last.has_recovery()) return std::nullopt;
  return last.recovery().has_after_s() ? last.recovery().after_s() : HUGE_VAL;
}

TEST(Recovery, LastsUntilAWholeSecondIsAsBeforeTheSpike) {
  const char* spike = "2s@100,1s@900,5s@100";
  EXPECT_EQ(RecoveryS(spike, "."), 0);
  EXPECT_EQ(RecoveryS(spike, "sssee."), 0.5);
  EXPECT_EQ(RecoveryS(spike, "ss.......e."), 1);
  EXPECT_EQ(RecoveryS(spike, "sssss..........s."), 0.5) << "a later hiccup is not the spike's";
  EXPECT_EQ(RecoveryS(spike, "ss  s  .  ."), 0.5);
  EXPECT_EQ(RecoveryS(spike, "s"), HUGE_VAL);
  EXPECT_EQ(RecoveryS(spike, "s "), HUGE_VAL);
  EXPECT_EQ(RecoveryS("1s@100,500ms@100..900,1s@900,500ms@900..100,5s@100", "sssss."), 0.5);
  EXPECT_EQ(RecoveryS("2s@100,1s@100..900,5s@900", "."), std::nullopt) << "the load stays up";
}

// Stages of a second each. In those of `slow`, each call takes 50 ms and not 1.
Result JudgedStages(std::string_view stages, const std::set<int>& slow, auto change) {
  Result result;
  EXPECT_TRUE(ParseStages(stages, *result.mutable_settings()).ok());
  std::map<int64_t, Slice> slices;
  for (int i = 0; i < result.settings().stages_size(); ++i) {
    (*result.add_stages() = SteadyRun(100, slow.contains(i) ? 50ms : 1ms)).set_window_s(1);
    for (int j = 0; j < 10; ++j) slices[10 * i + j] = {10, 0, slow.contains(i) ? 5e8 : 1e7};
  }
  change(result, slices);
  JudgeRecoveries(slices, result);
  return result;
}

TEST(Recovery, IsNotHeldAgainstTheAftermathOfAnEarlierSpike) {
  const Result result =
      JudgedStages("1s@100,1s@900,1s@100,1s@900,1s@100", {1, 2, 3, 4}, [](auto&, auto&) {});
  EXPECT_TRUE(result.stages(4).has_recovery());
  EXPECT_FALSE(result.stages(4).recovery().has_after_s());
}

TEST(Recovery, IsNotToFailAsBefore) {
  const Result result = JudgedStages("1s@100,1s@900,1s@100", {}, [](Result& run, auto& slices) {
    run.mutable_stages(0)->set_failed(100);
    for (auto& [index, slice] : slices) slice.errors = slice.calls;
  });
  EXPECT_FALSE(result.stages(2).recovery().has_after_s());
}

TEST(Recovery, IsUnknownIfAnInterruptionLeftNoSecondToJudge) {
  const Result result = JudgedStages("1s@100,1s@900,1s@100", {}, [](Result& run, auto&) {
    run.mutable_stages(2)->set_window_s(0.2);
    run.mutable_stages(2)->set_interrupted(true);
  });
  EXPECT_FALSE(result.stages(2).has_recovery());
}

TEST(Headline, DoesNotSayThatAnUploadHangsWhileItSends) {
  Result result = SteadyRun(0, 1ms);
  result.set_hung(2);
  EXPECT_TRUE(Says(Headline(result), "Every call hung"));
  result.mutable_streams()->set_sent(20);
  EXPECT_TRUE(Says(Headline(result), "2 from the warm-up went on"));
}

TEST(HtmlReport, GivesLongNamesRoomInTheirLegend) {
  Result result = SteadyRun(4, 1ms);
  for (const char* name : {"GET", "PUT", "POST", "DELETE"}) {
    Result& method = *result.add_methods() = SteadyRun(1, 1ms);
    method.set_name(name + std::string(" /items/{{zipf 1000}}"));
    method.add_series()->set_p99_us(1000);
  }
  const std::string html = HtmlReport(result);
  EXPECT_NE(html.find("<title>p99 by method"), html.rfind("<title>p99 by method"));
}

TEST(HtmlReport, KeepsAStrangersTextAsTextAndLoadsNothing) {
  const std::string markup = "</title></svg><script>'\"&";
  Result result = SearchFrom(100, "cpu<=70%");
  result.mutable_settings()->set_calls(markup);
  result.mutable_hosts(0)->set_name(markup);
  result.add_warnings(markup);
  result.add_failures()->set_example(markup);
  const std::string searched = HtmlReport(result);
  EXPECT_TRUE(Says(searched, "Latency against load"));
  EXPECT_TRUE(Says(searched, "Latency by percentile"));

  Sweep& sweep = *result.add_sweeps();
  sweep.set_over(markup);
  sweep.add_values(1);
  *sweep.add_steps() = SteadyRun(1, 1ms);
  for (const std::string& html : {searched, HtmlReport(result)}) {
    EXPECT_TRUE(Says(html, "&#60;script&#62;&#39;&#34;&#38;"));
    for (const char* active : {"<script", "src=", "href=", "url("})
      EXPECT_FALSE(Says(html, active));
  }
}

}  // namespace
}  // namespace flare::press
