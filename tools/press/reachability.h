#pragma once

#include <string>
#include <string_view>

#include "flare/base/status.h"

namespace flare::press {

// Whether a channel opens, and each of its servers accepts a connection, within a second and a
// half. It makes no call, so the server's counts match the books. The runtime must be running.
Status CheckReachable(std::string_view uri, const std::string& override_nslb);

}  // namespace flare::press
