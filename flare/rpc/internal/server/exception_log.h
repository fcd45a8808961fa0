// What the application's code throws is for the log. Its caller gets only a reference.
#pragma once

#include <string_view>

#include "flare/base/status.h"

namespace flare::internal {

// In a catch block. Returns the call's answer, which has a random reference. The log has a line
// with that reference and the exception's text. Exceptions with the same method and text share one
// line for a second, so a storm of them does not flood the log.
Status ReportException(std::string_view method);

}  // namespace flare::internal
