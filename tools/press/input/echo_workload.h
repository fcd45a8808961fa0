#pragma once

#include <memory>
#include <string>

#include "tools/press/input/workload.h"

namespace flare::press {

// Calls the example's echo service, and checks that the body and the attachment come back. It sends
// `body`, unless the settings have a body_size: then each call's body starts differently, so that
// a reply to another call does not pass.
std::unique_ptr<Workload> NewEchoWorkload(std::string body);

}  // namespace flare::press
