#include "tools/press/report/tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "tools/press/report/bottleneck.h"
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

std::string DescribeUsage(const Result& result, const Usage& usage) {
  const std::optional<double> per_call = CpuPerCallUs(result, usage);
  return fmt::format("{} of {:g} CPU{}, {}{} resident", FormatPercent(usage.cpu_percent()),
                     usage.cpus(), usage.cpus() == 1 ? "" : "s",
                     per_call ? FormatMicros(*per_call) + " a call, " : "",
                     FormatBytes(usage.memory_bytes()));
}

std::string DescribeQueue(const ServerCalls& calls) {
  return fmt::format(
      "{} on average, p99 {}; then {} in the handler", FormatMicros(calls.queue_wait_avg_us()),
      calls.has_queue_wait_p99_us() ? "at most " + FormatMicros(calls.queue_wait_p99_us())
                                    : "off the server's scale",
      FormatMicros(calls.handler_avg_us()));
}

std::string DescribeMessages(const Streams& streams) {
  return fmt::format("{} received and {} sent on streams", FormatRate(streams.received_per_s()),
                     FormatRate(streams.sent_per_s()));
}

std::string DescribeRate(const Stage& stage) {
  if (stage.from_rate() == stage.to_rate()) return FormatRate(stage.from_rate());
  return fmt::format("{} to {}", FormatRate(stage.from_rate()), FormatRate(stage.to_rate()));
}

std::string DescribeRecovery(const Result& stage) {
  if (!stage.has_recovery()) return "";
  if (!stage.recovery().has_after_s()) return "did not recover from the spike";
  return fmt::format("normal {:.1f} s after the spike", stage.recovery().after_s());
}

bool HasQueueWait(const Result& result) { return result.server_calls().has_queue_wait_avg_us(); }

const Result& Evidence(const Search& search) {
  return search.steps(static_cast<int>(search.evidence()));
}

// After a search, that of the step where the limit broke.
std::string DescribeBottleneck(const Result& result) {
  if (!result.search().has_limit()) return NameBottleneck(result);
  const Result& step = Evidence(result.search());
  const std::string name = NameBottleneck(step, result.search().limit());
  return name.empty() ? "" : fmt::format("at {}: {}", FormatRate(step.settings().rate()), name);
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
      {"QPS", FormatRate(result.qps())}};
  if (result.has_streams()) table.rows.push_back({"messages", DescribeMessages(result.streams())});
  if (result.resent() > 0) {
    table.rows.push_back({"resent", FormatCount(result.resent()) +
                                        " times, as a closing connection turned a call away"});
  }
  if (result.settings().has_seed()) {
    table.rows.push_back({"seed", std::to_string(result.settings().seed())});
  }
  table.rows.push_back({"press", DescribeUsage(result, result.press())});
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
  if (result.sent() > 0) add("latency", result.latency_us());
  if (result.has_service_us()) add("service time", result.service_us());
  if (result.has_lag_us()) add("lag of press", result.lag_us());
  if (result.streams().has_first_us()) add("first message", result.streams().first_us());
  if (result.streams().has_gap_us()) add("between messages", result.streams().gap_us());
  return table;
}

Row PartHeading() { return {"calls", "QPS", "errors", "p50", "p90", "p99", "max"}; }

Row PartRow(const Result& part) {
  const auto time = [&](double us) { return part.sent() > 0 ? FormatMicros(us) : "-"; };
  const Latency& latency = part.latency_us();
  return {FormatCount(part.sent()), FormatRate(part.qps()), FormatPercent(ErrorPercent(part)),
          time(latency.p50()),      time(latency.p90()),    time(latency.p99()),
          time(latency.max())};
}

Table MethodTable(const Result& result) {
  Table table{"Methods", Joined({""}, PartHeading()), {}};
  const std::vector<std::string> names = ShortMethodNames(result);
  for (int i = 0; i < result.methods_size() && !result.has_name(); ++i) {
    table.rows.push_back(Joined({names[i]}, PartRow(result.methods(i))));
  }
  return table;
}

Table StreamTable(const Result& result) {
  Table table{
      "Streams", {"", "sent", "received", "first p50", "first p99", "gap p50", "gap p99"}, {}};
  const std::vector<std::string> names = ShortMethodNames(result);
  for (int i = 0; i < result.methods_size() && !result.has_name(); ++i) {
    if (!result.methods(i).has_streams()) continue;
    const Streams& streams = result.methods(i).streams();
    const auto time = [](bool known, double us) { return known ? FormatMicros(us) : "-"; };
    table.rows.push_back({names[i], FormatRate(streams.sent_per_s()),
                          FormatRate(streams.received_per_s()),
                          time(streams.has_first_us(), streams.first_us().p50()),
                          time(streams.has_first_us(), streams.first_us().p99()),
                          time(streams.has_gap_us(), streams.gap_us().p50()),
                          time(streams.has_gap_us(), streams.gap_us().p99())});
  }
  return table;
}

Table StageTable(const Result& result) {
  Table table{"Stages", Joined(Joined({"from", "offered"}, PartHeading()), {""}), {}};
  double start_s = 0;
  for (int i = 0; i < result.stages_size(); ++i) {
    const Stage& planned = result.settings().stages(i);
    const Row start = {fmt::format("{:g} s", start_s), DescribeRate(planned)};
    table.rows.push_back(
        Joined(Joined(start, PartRow(result.stages(i))), {DescribeRecovery(result.stages(i))}));
    start_s += planned.duration_s();
  }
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

// Empty unless no call was answered at all.
std::string DescribeHang(const Result& result) {
  const auto timed_out = [](const Failure& failure) {
    return failure.cause().starts_with("timeout");
  };
  // An upload hears nothing until it has sent all.
  const bool uploads = result.streams().sent() > result.sent() && result.failed() == 0;
  if (result.ok() > 0 || result.streams().received() > 0 || uploads ||
      result.sent() + result.hung() == 0 || !std::ranges::all_of(result.failures(), timed_out)) {
    return "";
  }
  if (result.sent() == 0) {
    if (result.ended_in_window() > 0) return "";
    return fmt::format("Every call hung: none of the {} in flight ended in the {:.2f} s measured",
                       FormatCount(result.hung()), result.window_s());
  }
  return fmt::format("Every call hung: {} timed out after {} ms, and {} did not finish",
                     FormatCount(result.failed()), result.settings().timeout_ms(),
                     FormatCount(result.unfinished()));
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
  const std::string verdict = Verdict(result);
  if (const std::string hang = DescribeHang(result); !hang.empty()) {
    return fmt::format("{}; {}.", hang, verdict);
  }
  if (result.sent() == 0 && result.hung() > 0) {
    return fmt::format("No call began while press measured: {} from the warm-up went on, with {}.",
                       FormatCount(result.hung()), DescribeMessages(result.streams()));
  }
  if (result.sent() == 0) return "No call was due while press measured.";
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
    if (result.sent() > 0 || result.has_streams()) tables.push_back(LatencyTable(result));
    tables.push_back(MethodTable(result));
    tables.push_back(StreamTable(result));
    tables.push_back(StageTable(result));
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

std::string DescribeTarget(const Settings& settings) {
  return fmt::format("{} at {}", settings.calls(), settings.server_addr());
}

std::string DescribeLoad(const Settings& settings) {
  const std::string stages = fmt::format("{} stages, on average ", settings.stages_size());
  std::string text =
      settings.rate() == 0
          ? fmt::format("closed loop, {} in flight", FormatCount(settings.max_pending()))
          : fmt::format("open loop, {}{} {}, at most {} in flight",
                        settings.stages_size() > 1 ? stages : "",
                        settings.stages_size() == 1 ? DescribeRate(settings.stages(0))
                                                    : FormatRate(settings.rate()),
                        settings.poisson() ? "Poisson" : "even",
                        FormatCount(settings.max_pending()));
  if (settings.has_connections()) text += fmt::format(", connections: {}", settings.connections());
  if (settings.has_body_size()) text += ", body " + FormatBytes(settings.body_size());
  if (settings.attachment_size() > 0)
    text += ", attachment " + FormatBytes(settings.attachment_size());
  return text + fmt::format(", timeout {} ms", settings.timeout_ms());
}

std::vector<std::string> ShortMethodNames(const Result& result) {
  const std::vector<std::string> whole = MethodNames(result);
  std::vector<std::string> names;
  for (const std::string& name : whole) {
    const bool is_http = name.find(' ') != name.npos;
    const std::string end = name.substr(name.rfind('.') + 1);
    names.push_back(!is_http && FindMethodName(end, whole) ? end : name);
  }
  return names;
}

std::string FormatSweepValue(const Sweep& sweep, double value) {
  return sweep.over() == "payload" ? FormatBytes(value) : FormatCount(value);
}

}  // namespace flare::press
