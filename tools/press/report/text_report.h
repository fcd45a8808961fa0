// Reports for a terminal. Each ends with a newline.
#pragma once

#include <string>
#include <vector>

#include "tools/press/report/tables.h"

namespace flare::press {

std::string LiveLine(const Second& second);

// Shows the progress of a search or a sweep.
std::string StepLine(const Result& step);

std::string TablesAsText(const std::vector<Table>& tables);

std::string TextReport(const Result& result);

}  // namespace flare::press
