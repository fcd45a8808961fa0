#pragma once

#include <vector>

#include "tools/press/report/result.pb.h"
#include "tools/press/text.h"

namespace flare::press {

// One result for plain runs that pressed a server together. Counts and histograms are added, and
// percentiles are taken afresh. The rate is over the time from the first start to the last end, so
// runs that did not overlap add up to no more than the server really did.
Expected<Result> Merge(const std::vector<Result>& parts);

}  // namespace flare::press
