// press: a load generator and capacity tool. docs/reference/press.md is its manual.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "flare/init.h"
#include "flare/rpc/naming/internal/uri.h"
#include "tools/press/command_line.h"
#include "tools/press/input/file.h"
#include "tools/press/input/workload.h"
#include "tools/press/load/reachability.h"
#include "tools/press/load/run.h"
#include "tools/press/load/search.h"
#include "tools/press/load/sweep.h"
#include "tools/press/meter/process_meter.h"
#include "tools/press/options.h"
#include "tools/press/report/compare.h"
#include "tools/press/report/html_report.h"
#include "tools/press/report/merge.h"
#include "tools/press/report/result.h"
#include "tools/press/report/text_report.h"
#include "tools/press/text.h"

namespace flare::press {
namespace {

enum ExitStatus { kPassed = 0, kFailed = 1, kRefused = 2 };

// A reader that has gone, as `head` does, must not cost the run its saved results.
void Print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

ExitStatus Refuse(const Status& refusal) {
  std::fprintf(stderr, "press: %s\n", ToPrintable(refusal.message()).c_str());
  return kRefused;
}

ExitStatus Publish(const Result& result, const Outputs& outputs) {
  Print(TextReport(result));
  ExitStatus exit_status = Passed(result) ? kPassed : kFailed;
  const auto save = [&](const std::string& path, const std::string& content) {
    if (Status status = WriteFile(path, content); !status.ok()) exit_status = Refuse(status);
  };
  if (!outputs.json.empty()) save(outputs.json, ToJson(result));
  if (!outputs.html.empty()) save(outputs.html, HtmlReport(result));
  if (!outputs.hgrm.empty()) save(outputs.hgrm, Restore(result.latency_histogram()).ToHgrm());
  return exit_status;
}

ExitStatus Gate(const Result& before, const Result& after, const Outputs& outputs) {
  if (!(outputs.json + outputs.html + outputs.hgrm).empty()) {
    return Refuse(Refusal("compare only prints: it takes no --json, --html or --hgrm"));
  }
  const auto comparison = Compare(before, after, outputs.limits);
  if (!comparison) return Refuse(comparison.error());
  Print(TablesAsText(comparison->tables) + "\n" + ToPrintable(comparison->headline) + "\n");
  return comparison->passed ? kPassed : kFailed;
}

// For limits on one run.
Status CheckLimits(const std::vector<Limit>& limits, const std::vector<std::string>& methods) {
  for (const Limit& limit : limits) {
    if (!limit.relative && limit.figure != Limit::Figure::kCapacity) continue;
    return Refusal("--limits: {} applies only to press compare", Describe(limit));
  }
  return CheckMethods(limits, methods);
}

ExitStatus WorkOnSavedResults(std::string_view command, const std::vector<std::string>& paths,
                              const Outputs& outputs) {
  if (!(command == "report" && paths.size() == 1) && !(command == "compare" && paths.size() == 2) &&
      !(command == "merge" && !paths.empty())) {
    return Refuse(
        Refusal("\"{}\" is not a flag, nor one of: report FILE, merge FILE..., "
                "compare BEFORE AFTER. See press --help",
                command));
  }
  std::vector<Result> results;
  for (const std::string& path : paths) {
    auto result = LoadResult(path);
    if (!result) return Refuse(result.error());
    results.push_back(std::move(*result));
  }
  if (command == "compare") return Gate(results[0], results[1], outputs);
  auto result = command == "merge" ? Merge(results) : results[0];
  if (!result) return Refuse(result.error());
  if (!outputs.limits.empty()) {
    if (result->has_search() || !result->sweeps().empty()) {
      return Refuse(Refusal("new --limits apply only to a plain run, not a search or a sweep"));
    }
    const Status status = CheckLimits(outputs.limits, MethodNames(*result));
    if (!status.ok()) return Refuse(status);
    ApplyLimits(outputs.limits, *result);
  }
  return Publish(*result, outputs);
}

Expected<std::unique_ptr<Workload>> NewWorkload(const Options& options) {
  if (options.http) return NewHttpWorkload(*options.http, options.extras);
  if (options.methods) return NewMethodWorkload(*options.methods, options.extras);
  return NewEchoWorkload(options.body, options.extras);
}

Expected<RemoteMeter> WatchMetrics(const Options& options,
                                   const std::vector<NameResolver::Server>& pressed) {
  if (!options.reads_metrics) return RemoteMeter();
  // It is what a server that ignores HTTP adds to the start of press.
  const std::chrono::milliseconds timeout(
      std::clamp(options.settings.timeout_ms(), 1000U, 10'000U));
  if (options.metrics_uri.empty()) {
    return RemoteMeter::Watch(pressed, internal::ParseUri(options.channel_uri)->tls, timeout);
  }
  const auto named = FindServers(options.metrics_uri, "");
  if (!named) return named.error();
  return RemoteMeter::Watch(*named, internal::ParseUri(options.metrics_uri)->tls, timeout);
}

Expected<Rig> SetUp(const Options& options, const std::vector<Limit>& limits) {
  const auto bounds = [&](Limit::Figure figure) {
    return std::ranges::count(limits, figure, &Limit::figure) > 0;
  };
  if (options.search && (bounds(Limit::Figure::kQps) || bounds(Limit::Figure::kMessages))) {
    return Refusal("--search finds the rate, so it takes no limit on qps or messages");
  }
  if (options.settings.stages().empty() && bounds(Limit::Figure::kRecovery)) {
    return Refusal("a limit on recovery needs --stages with a spike");
  }
  auto workload = NewWorkload(options);
  if (!workload) return workload.error();
  if (Status status = CheckLimits(limits, (*workload)->Methods()); !status.ok()) return status;
  const Host host = DescribeHost();
  const auto press = ProcessMeter::Watch({getpid()}, host.workers());
  if (!press) return press.error();
  const auto server = ProcessMeter::Watch(options.server_pids);
  if (!server) return server.error();
  const auto servers = FindServers(options.channel_uri, options.override_nslb);
  if (!servers) return servers.error();
  if (Status status = CheckReachable(*servers); !status.ok()) return status;

  auto remote = WatchMetrics(options, *servers);
  const std::string why_not = remote ? "" : ToPrintable(remote.error().message());
  if (!remote && !options.metrics_uri.empty()) return Refusal("--server_metrics: {}", why_not);
  if (!remote) remote = RemoteMeter();
  if (server->empty() && remote->empty() && std::ranges::any_of(limits, &Limit::NeedsServer)) {
    return Refusal("a limit on cpu or memory needs --server_pid, or a flare server's /metrics{}{}",
                   why_not.empty() ? "" : "; ", why_not);
  }
  return Rig{.workload = std::move(*workload),
             .channel_uri = options.channel_uri,
             .override_nslb = options.override_nslb,
             .host = host,
             .press = *press,
             .server = *server,
             .remote = std::move(*remote),
             .why_no_metrics = why_not,
             .interrupted = CheckForQuitSignal,
             .on_second = nullptr};
}

// The usual soft limit of 1024 is too low for a thousand connections.
void RaiseDescriptorLimit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

Status AwaitStart(double unix_s) {
  using Seconds = std::chrono::duration<double>;
  constexpr Seconds kInterruptCheck(0.05);
  const auto left = [&]() -> Seconds {
    return Seconds(unix_s) - std::chrono::system_clock::now().time_since_epoch();
  };
  if (unix_s != 0 && left() < Seconds::zero()) {
    return Refusal("--start_at passed {:.1f} s before press was ready", -left().count());
  }
  while (left() > Seconds::zero() && !CheckForQuitSignal()) {
    std::this_thread::sleep_for(std::min(left(), kInterruptCheck));
  }
  return {};
}

Result Ask(const Options& options, const std::vector<Limit>& limits, Rig& rig, RunSequence& runs) {
  Settings settings = options.settings;
  settings.set_calls(rig.workload->Describe());
  if (rig.workload->UsesSeed()) settings.set_seed(options.extras.seed);
  const Trial measure = [&](const Settings& chosen) {
    Result result = runs.Measure(chosen);
    ApplyLimits(limits, result);
    return result;
  };
  const Trial step = [&](const Settings& chosen) {
    Result result = measure(chosen);
    Print(StepLine(result));
    return result;
  };
  if (options.search) return FindCapacity(settings, limits, step);
  if (!options.sweeps.empty()) return RunSweeps(settings, options.sweeps, step);
  rig.on_second = [](const Second& second) { Print(LiveLine(second)); };
  return measure(settings);
}

ExitStatus Press(const Outputs& outputs) {
  const auto options = ReadOptions();
  if (!options) return Refuse(options.error());
  auto rig = SetUp(*options, outputs.limits);
  if (!rig) return Refuse(rig.error());
  RaiseDescriptorLimit();
  if (Status late = AwaitStart(options->start_at_unix_s); !late.ok()) return Refuse(late);

  RunSequence runs(*rig);
  const Result result = Ask(*options, outputs.limits, *rig, runs);
  const ExitStatus exit_status = Publish(result, outputs);
  // Nobody wants to wait for their timeout.
  if (runs.HasCallsInFlight()) std::_Exit(exit_status);
  return exit_status;
}

}  // namespace
}  // namespace flare::press

int main(int argc, char** argv) {
  namespace press = flare::press;
  if (press::AsksForHelp(argc, argv)) {
    press::Print(press::kHelp);
    return 0;
  }
  return flare::Start(argc, argv, [&](int count, char** words) {
    const auto outputs = press::ReadOutputs();
    if (!outputs) return press::Refuse(outputs.error());
    if (count == 1) return press::Press(*outputs);
    return press::WorkOnSavedResults(words[1], {words + 2, words + count}, *outputs);
  });
}
