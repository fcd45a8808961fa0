#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "flare/rpc/rpc_channel.h"
#include "tools/press/books.h"
#include "tools/press/lane.h"
#include "tools/press/process_meter.h"
#include "tools/press/workload.h"

namespace flare::press {

// What stays the same from run to run.
struct Rig {
  std::unique_ptr<Workload> workload;
  std::string channel_uri;
  std::string override_nslb;
  Host host;  // There is a lane for each of its workers.
  ProcessMeter press;
  ProcessMeter server;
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

 private:
  void StartLanes(SteadyTime begin);
  bool SleepUntil(SteadyTime time);
  void FollowWindow();
  void Drain();
  void EnterUnfinished();
  void AddSecond(SteadyTime now);
  void WriteDown();

  const Rig& rig_;
  Result result_;
  RpcChannel channel_;
  Books books_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  UsageLog press_usage_;
  UsageLog server_usage_;
  Tally second_;  // Collected, and not yet in the series or the total.
  Tally total_;
  SteadyTime second_began_;
};

}  // namespace flare::press
