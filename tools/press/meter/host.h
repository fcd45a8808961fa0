#pragma once

#include "tools/press/report/result.pb.h"

namespace flare::press {

// This process and its machine. The runtime must be running.
Host DescribeHost();

}  // namespace flare::press
