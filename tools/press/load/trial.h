#pragma once

#include <functional>

#include "tools/press/report/result.pb.h"

namespace flare::press {

// Makes one run with the given settings. Searches and sweeps are sequences of these.
using Trial = std::function<Result(const Settings&)>;

}  // namespace flare::press
