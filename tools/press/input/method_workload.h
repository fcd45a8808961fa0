#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/press/input/schema.h"
#include "tools/press/input/stream_call.h"
#include "tools/press/input/workload.h"
#include "tools/press/text.h"

namespace flare::press {

struct MethodMix {
  Schema::Sources schema;
  std::vector<std::string> methods;  // Each a name, or name:weight.
  // Files or texts: one for each method, or one for all. With neither, the requests are empty.
  std::vector<std::string> request_files = {};
  std::vector<std::string> requests = {};
  std::optional<StreamPlan> streams = {};  // If set, some method must stream.
};

// Each call picks a method at random, by weight, and one of that method's requests. Any reply that
// parses and meets the expectations is a success.
Expected<std::unique_ptr<Workload>> NewMethodWorkload(MethodMix mix, const CallExtras& extras = {});

}  // namespace flare::press
