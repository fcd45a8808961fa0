// Two results side by side, and the gate that holds the later one to limits.
#pragma once

#include <string>
#include <vector>

#include "tools/press/report/limits.h"
#include "tools/press/report/tables.h"

namespace flare::press {

struct Comparison {
  std::vector<Table> tables;
  std::string headline;
  bool passed = true;
};

// A relative limit bounds the change from `before` to `after`, and any other bounds `after`. With
// any limit, errors <= +0.1% applies too, unless another bounds them: failing fast is no gain.
//
// The noise of a change is three of its standard errors, judged by how each run's figure varies
// from second to second. A change that lies within the noise breaks a limit only if it is over
// twice that limit, so an erratic run cannot excuse a large regression.
Expected<Comparison> Compare(const Result& before, const Result& after,
                             std::vector<Limit> limits = {});

}  // namespace flare::press
