// What the command line asks for. Nothing else in press reads a flag.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "tools/press/input/http_workload.h"
#include "tools/press/input/method_workload.h"
#include "tools/press/report/limits.h"
#include "tools/press/text.h"

namespace flare::press {

// Where a result is to be saved, and what it is held to. A path may be empty.
struct Outputs {
  std::string json;
  std::string html;
  std::string hgrm;
  std::vector<Limit> limits;
};

struct Options {
  Settings settings;  // All but `calls`.
  std::string channel_uri;
  std::string override_nslb;

  // With neither of these, the calls are echoes.
  std::optional<MethodMix> methods;
  std::optional<HttpCalls> http;
  std::string body;
  CallExtras extras;

  bool search = false;
  std::vector<Sweep> sweeps;
  std::vector<pid_t> server_pids;
  bool reads_metrics = true;
  std::string metrics_uri;     // Empty: from the servers that are pressed, if they have any.
  double start_at_unix_s = 0;  // 0: at once.
};

// These refuse values that are out of range, and flags that would have no effect.
Expected<Outputs> ReadOutputs();
Expected<Options> ReadOptions();

}  // namespace flare::press
