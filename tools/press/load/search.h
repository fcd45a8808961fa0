#pragma once

#include <vector>

#include "tools/press/load/run.h"
#include "tools/press/report/limits.h"

namespace flare::press {

// Finds the highest rate that keeps within `limits`. Starting at `first.rate()`, it doubles or
// halves the rate until one step passes and one does not, bisects to 1%, and confirms the answer
// with a run three times as long, backing off if that fails.
//
// A server that falls behind, or fails its calls, has not taken the load. So unless `limits` say
// otherwise, kept_up >= 95% and errors <= 0.1% apply too; and the capacity is no more than the
// rate at which calls ended in the confirming run.
//
// Returns the last run, with `search` filled in. An interrupted run ends the search unconfirmed.
Result FindCapacity(const Settings& first, std::vector<Limit> limits, const Trial& trial);

}  // namespace flare::press
