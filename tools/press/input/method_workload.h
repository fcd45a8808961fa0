#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tools/press/input/schema.h"
#include "tools/press/input/workload.h"
#include "tools/press/text.h"

namespace flare::press {

struct MethodMix {
  Schema::Sources schema;
  std::vector<std::string> methods;        // Each a name, or name:weight.
  std::vector<std::string> request_files;  // One for each method, or one for all.
  std::string request = "{}";              // For all methods, if there are no files.
};

// Each call picks a method at random, by weight, and one of that method's requests. Any reply that
// parses is a success.
Expected<std::unique_ptr<Workload>> NewMethodWorkload(const MethodMix& mix);

}  // namespace flare::press
