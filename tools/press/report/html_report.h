#pragma once

#include <string>

#include "tools/press/report/result.pb.h"

namespace flare::press {

// One page with the tables and the charts. It has no script, and loads nothing.
std::string HtmlReport(const Result& result);

}  // namespace flare::press
