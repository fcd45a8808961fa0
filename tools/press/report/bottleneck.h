#pragma once

#include <string>

#include "tools/press/report/result.pb.h"

namespace flare::press {

// What held a run back, in words. Empty unless the server's /metrics told of its calls.
std::string NameBottleneck(const Result& result);

}  // namespace flare::press
