#pragma once

#include <string>
#include <string_view>

#include "tools/press/report/result.pb.h"

namespace flare::press {

// What held a run back, in words; empty if nothing is known of that. A limit that the run broke
// outweighs any guess. `first_broken` is the one that broke first, if a search has found that.
std::string NameBottleneck(const Result& result, std::string_view first_broken = {});

}  // namespace flare::press
