#include "tools/press/report/tables.h"

#include <fmt/core.h>

#include <optional>

#include "tools/press/report/result.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

struct LatencyFigure {
  const char* name;
  double (Latency::*get)() const;
};

constexpr LatencyFigure kLatencyFigures[] = {{"avg", &Latency::avg},    {"p50", &Latency::p50},
                                             {"p90", &Latency::p90},    {"p99", &Latency::p99},
                                             {"p99.9", &Latency::p999}, {"p99.99", &Latency::p9999},
                                             {"max", &Latency::max}};

Row Joined(Row left, const Row& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

std::optional<double> CpuPerCallUs(const Result& result, const Usage& usage) {
  if (result.ended_in_window() == 0 || !usage.has_cpu_s()) return std::nullopt;
  return 1e6 * usage.cpu_s() / result.ended_in_window();
}

std::string DescribeUsage(const Result& result, const Usage& usage) {
  const std::optional<double> per_call = CpuPerCallUs(result, usage);
  return fmt::format("{} of {:g} CPU{}, {}{} resident", FormatPercent(usage.cpu_percent()),
                     usage.cpus(), usage.cpus() == 1 ? "" : "s",
                     per_call ? FormatMicros(*per_call) + " a call, " : "",
                     FormatBytes(usage.memory_bytes()));
}

std::string DescribeTarget(const Settings& settings) {
  return fmt::format("{} at {}", settings.calls(), settings.server_addr());
}

std::string DescribeQueue(const ServerCalls& calls) {
  return fmt::format(
      "{} on average, p99 {}; then {} in the handler", FormatMicros(calls.queue_wait_avg_us()),
      calls.has_queue_wait_p99_us() ? "at most " + FormatMicros(calls.queue_wait_p99_us())
                                    : "off the server's scale",
      FormatMicros(calls.handler_avg_us()));
}

bool HasQueueWait(const Result& result) { return result.server_calls().has_queue_wait_avg_us(); }

const Result& Evidence(const Search& search) {
  return search.steps(static_cast<int>(search.evidence()));
}

// After a search, that of the step where the limit broke.
std::string DescribeBottleneck(const Result& result) {
  if (!result.search().has_limit()) return NameBottleneck(result);
  const Result& step = Evidence(result.search());
  if (!HasQueueWait(step)) return "";
  return fmt::format("at {}: {}", FormatRate(step.settings().rate()), NameBottleneck(step));
}

Table RunTable(const Result& result) {
  Table table{result.search().has_capacity() ? "The confirming run" : "Run", {}, {}};
  table.rows = {
      {"calls", DescribeTarget(result.settings())},
      {"load", DescribeLoad(result.settings())},
      {"time",
       fmt::format("{:.2f} s, after {:g} s of warm-up{}", result.elapsed_s(),
                   result.settings().warmup_s(), result.interrupted() ? "; interrupted" : "")},
      {"books", fmt::format("{} sent = {} ok + {} failed + {} unfinished",
                            FormatCount(result.sent()), FormatCount(result.ok()),
                            FormatCount(result.failed()), FormatCount(result.unfinished()))},
      {"QPS", FormatRate(result.qps())},
      {"press", DescribeUsage(result, result.press())}};
  if (result.has_server()) {
    table.rows.push_back({"server", DescribeUsage(result, result.server())});
  } else if (result.has_why_no_metrics()) {
    table.rows.push_back({"server", "not measured: " + result.why_no_metrics()});
  }
  if (HasQueueWait(result)) table.rows.push_back({"queue", DescribeQueue(result.server_calls())});
  if (const std::string bottleneck = DescribeBottleneck(result); !bottleneck.empty()) {
    table.rows.push_back({"bottleneck", bottleneck});
  }
  if (result.hosts_size() > 1) {
    table.rows.push_back({"merged", fmt::format("{} runs; the CPU share is the busiest one's",
                                                result.hosts_size())});
  }
  return table;
}

Table LatencyTable(const Result& result) {
  Table table{"Latency", {""}, {}};
  for (const LatencyFigure& figure : kLatencyFigures) table.heading.emplace_back(figure.name);
  const auto add = [&](const char* label, const Latency& latency) {
    Row& row = table.rows.emplace_back(Row{label});
    for (const LatencyFigure& figure : kLatencyFigures)
      row.push_back(FormatMicros((latency.*figure.get)()));
  };
  add("latency", result.latency_us());
  if (result.has_service_us()) add("service time", result.service_us());
  if (result.has_lag_us()) add("lag of press", result.lag_us());
  return table;
}

Table FailureTable(const Result& result) {
  Table table{"Failures", {}, {}};
  for (const Failure& failure : result.failures()) {
    table.rows.push_back(
        {FormatCount(failure.count()),
         failure.cause() + (failure.example().empty() ? "" : ": ") + failure.example()});
  }
  return table;
}

Table CheckTable(const Result& result) {
  Table table{"Limits", {}, {}};
  for (const Check& check : result.checks()) {
    table.rows.push_back(
        {check.limit(), (check.passed() ? "held: " : "BROKEN: ") + check.measured()});
  }
  return table;
}

std::string Verdict(const Result& result) {
  std::string broken;
  for (const Check& check : result.checks()) {
    if (!check.passed()) broken += (broken.empty() ? "broke " : ", ") + check.limit();
  }
  if (!broken.empty()) return broken;
  if (result.ok() == 0) return "no call succeeded";
  return result.checks().empty() ? "" : "within limits";
}

Row StepHeading() {
  return {"QPS",        "p50",   "p99",       "p99.9",   "errors",
          "server CPU", "queue", "press CPU", "p99 lag", ""};
}

Row StepRow(const Result& step) {
  return {FormatRate(step.qps()),
          FormatMicros(step.latency_us().p50()),
          FormatMicros(step.latency_us().p99()),
          FormatMicros(step.latency_us().p999()),
          FormatPercent(ErrorPercent(step)),
          step.has_server() ? FormatPercent(step.server().cpu_percent()) : "-",
          HasQueueWait(step) ? FormatMicros(step.server_calls().queue_wait_avg_us()) : "-",
          FormatPercent(step.press().cpu_percent()),
          step.has_lag_us() ? FormatMicros(step.lag_us().p99()) : "-",
          Verdict(step)};
}

Table SearchTable(const Search& search) {
  Table table{"Search", Joined({"offered", "for"}, StepHeading()), {}};
  for (const Result& step : search.steps()) {
    table.rows.push_back(Joined(
        {FormatRate(step.settings().rate()), fmt::format("{:g} s", step.settings().duration_s())},
        StepRow(step)));
  }
  return table;
}

Table SweepTable(const Sweep& sweep) {
  Table table{"Sweep over " + sweep.over(), Joined({sweep.over()}, StepHeading()), {}};
  for (int i = 0; i < sweep.steps_size(); ++i) {
    table.rows.push_back(
        Joined({FormatSweepValue(sweep, sweep.values(i))}, StepRow(sweep.steps(i))));
  }
  return table;
}

std::string SearchHeadline(const Result& result) {
  const Search& search = result.search();
  std::string text = search.has_capacity()  ? "Capacity: " + FormatRate(search.capacity()) + "."
                     : result.interrupted() ? "Interrupted before a capacity was confirmed."
                                            : "No rate was confirmed within the limits.";
  if (!search.has_limit()) return text;
  for (const Check& check : Evidence(search).checks()) {
    if (check.limit() != search.limit()) continue;
    return text + fmt::format(" First to break: {} ({} at {}).", check.limit(), check.measured(),
                              FormatRate(Evidence(search).settings().rate()));
  }
  return text;
}

}  // namespace

std::string Headline(const Result& result) {
  if (result.has_search()) return SearchHeadline(result);
  if (!result.sweeps().empty()) {
    return fmt::format("Swept {}{}{}", DescribeTarget(result.settings()),
                       result.interrupted() ? " until interrupted" : "",
                       Passed(result) ? "." : "; not every step passed.");
  }
  if (result.sent() == 0) return "No call was due while press measured.";
  const std::string verdict = Verdict(result);
  return fmt::format("{} at a p99 of {}, with {} errors{}{}.", FormatRate(result.qps()),
                     FormatMicros(result.latency_us().p99()), FormatPercent(ErrorPercent(result)),
                     verdict.empty() ? "" : "; ", verdict);
}

std::vector<Table> Tabulate(const Result& result) {
  std::vector<Table> tables;
  if (result.has_search()) tables.push_back(SearchTable(result.search()));
  for (const Sweep& sweep : result.sweeps()) tables.push_back(SweepTable(sweep));
  if (result.sweeps().empty()) {
    tables.push_back(RunTable(result));
    if (result.sent() > 0) tables.push_back(LatencyTable(result));
    tables.push_back(FailureTable(result));
    tables.push_back(CheckTable(result));
  }
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

std::vector<std::string> Warnings(const Result& result) {
  std::vector<std::string> warnings;
  const auto add = [&](const std::string& where, const Result& run) {
    for (const std::string& warning : run.warnings()) warnings.push_back(where + warning);
  };
  if (result.sweeps().empty()) add("", result);
  if (result.search().has_capacity() && result.search().has_limit()) {
    const Result& step = Evidence(result.search());
    add("at " + FormatRate(step.settings().rate()) + ", where the limit broke: ", step);
  }
  for (const Sweep& sweep : result.sweeps()) {
    for (int i = 0; i < sweep.steps_size(); ++i) {
      const Result& step = sweep.steps(i);
      const std::string where =
          fmt::format("{} {}: ", sweep.over(), FormatSweepValue(sweep, sweep.values(i)));
      add(where, step);
      for (const Row& row : FailureTable(step).rows)
        warnings.push_back(where + row[0] + " x " + row[1]);
    }
  }
  return warnings;
}

std::vector<Table> Compare(const Result& before, const Result& after) {
  Table figures{"Figures", {"", "before", "after", "change"}, {}};
  const auto add = [&](const std::string& name, std::string (*format)(double), auto get) {
    const std::optional<double> from = get(before);
    const std::optional<double> to = get(after);
    if (!from && !to) return;
    figures.rows.push_back(
        {name, from ? format(*from) : "-", to ? format(*to) : "-",
         from && to && *from > 0 ? fmt::format("{:+.1f}%", 100 * (*to / *from - 1)) : "-"});
  };
  const auto only_if = [](bool known, double value) {
    return known ? std::optional(value) : std::nullopt;
  };
  add("capacity", FormatRate,
      [&](const Result& r) { return only_if(r.search().has_capacity(), r.search().capacity()); });
  add("QPS", FormatRate, [](const Result& r) { return r.qps(); });
  add("errors", FormatPercent, ErrorPercent);
  for (const LatencyFigure& figure : kLatencyFigures) {
    add(figure.name, FormatMicros, [&](const Result& r) { return (r.latency_us().*figure.get)(); });
  }
  add("server CPU a call", FormatMicros,
      [](const Result& r) { return CpuPerCallUs(r, r.server()); });
  add("server memory", FormatBytes,
      [&](const Result& r) { return only_if(r.has_server(), r.server().memory_bytes()); });
  add("queue wait", FormatMicros, [&](const Result& r) {
    return only_if(HasQueueWait(r), r.server_calls().queue_wait_avg_us());
  });
  add("press CPU", FormatPercent, [](const Result& r) { return r.press().cpu_percent(); });
  add("p99 lag of press", FormatMicros,
      [&](const Result& r) { return only_if(r.has_lag_us(), r.lag_us().p99()); });

  Table runs{"Runs", {}, {}};
  for (const auto& [name, run] : {std::pair("before", &before), std::pair("after", &after)}) {
    runs.rows.push_back({name, DescribeTarget(run->settings())});
    runs.rows.push_back({"", DescribeLoad(run->settings())});
    for (const std::string& warning : run->warnings())
      runs.rows.push_back({"", "warning: " + warning});
  }
  if (DescribeLoad(before.settings()) != DescribeLoad(after.settings())) {
    runs.rows.push_back({"note", "the loads differ, so the latencies are not like for like"});
  }
  return {runs, figures};
}

std::string DescribeLoad(const Settings& settings) {
  std::string text =
      settings.rate() == 0
          ? fmt::format("closed loop, {} in flight", FormatCount(settings.max_pending()))
          : fmt::format("open loop, {} {}, at most {} in flight", FormatRate(settings.rate()),
                        settings.poisson() ? "Poisson" : "even",
                        FormatCount(settings.max_pending()));
  if (settings.has_connections()) text += fmt::format(", connections: {}", settings.connections());
  if (settings.has_body_size()) text += ", body " + FormatBytes(settings.body_size());
  if (settings.attachment_size() > 0)
    text += ", attachment " + FormatBytes(settings.attachment_size());
  return text + fmt::format(", timeout {} ms", settings.timeout_ms());
}

std::string FormatSweepValue(const Sweep& sweep, double value) {
  return sweep.over() == "payload" ? FormatBytes(value) : FormatCount(value);
}

}  // namespace flare::press
