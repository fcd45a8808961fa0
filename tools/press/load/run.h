#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "flare/rpc/rpc_channel.h"
#include "tools/press/input/workload.h"
#include "tools/press/load/books.h"
#include "tools/press/load/lane.h"
#include "tools/press/meter/process_meter.h"
#include "tools/press/meter/remote_meter.h"

namespace flare::press {

// What stays the same from run to run.
struct Rig {
  std::unique_ptr<Workload> workload;
  std::string channel_uri;
  std::string override_nslb;
  Host host;  // There is a lane for each of its workers.
  ProcessMeter press;
  ProcessMeter server;
  RemoteMeter remote;
  std::string why_no_metrics;  // If `remote` was tried, and is empty.
  std::function<bool()> interrupted;
  std::function<void(const Second&)> on_second;  // May be empty.
};

// One run, on connections of its own: a warm-up, the window, and a short wait for the window's last
// calls. Use it from a plain thread.
class Run {
 public:
  // Starts the load.
  Run(const Rig& rig, const Settings& settings);
  // Waits for the calls that Measure left unfinished, which takes at most their timeout.
  ~Run();

  // Follows the run to its end. Call it once.
  Result Measure();

  bool HasCallsInFlight() const;
  // After Measure. Returns false if an interruption ended the wait.
  bool AwaitUnfinished() const;

 private:
  void StartLanes(SteadyTime begin);
  bool SleepUntil(SteadyTime time);
  void FollowWindow();
  void Drain();
  Expected<RemoteMeter::Reading> Await(RemoteMeter::Scrape& scrape);
  Status WriteDownMetrics();
  void AddSecond(SteadyTime now);
  void WriteDown();
  void WriteDownParts();

  const Rig& rig_;
  Result result_;
  RpcChannel channel_;
  Books books_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  UsageLog press_usage_;
  UsageLog server_usage_;
  // A page costs the server CPU time, so it is asked for none while the window is open.
  std::optional<RemoteMeter::Scrape> before_window_;
  std::optional<RemoteMeter::Scrape> after_window_;
  Tally second_;  // Collected, and not yet in the series or the total.
  Tally total_;
  SteadyTime second_began_;
};

// Makes one run with the given settings. Searches and sweeps are sequences of these.
using Trial = std::function<Result(const Settings&)>;

// Runs that follow each other, as the steps of a search do.
class RunSequence {
 public:
  explicit RunSequence(const Rig& rig) : rig_(rig) {}

  // First waits for the calls that the last run left unfinished, so that they do not burden this
  // one. An interruption ends both the wait and the run.
  Result Measure(const Settings& settings);

  // If so, the destructor waits for them.
  bool HasCallsInFlight() const;

 private:
  const Rig& rig_;
  std::list<Run> runs_;
};

}  // namespace flare::press
