#pragma once

#include <string_view>
#include <vector>

#include "tools/press/load/run.h"
#include "tools/press/text.h"

namespace flare::press {

// Each call in flight is a fiber, and each connection a descriptor and a local port.
inline constexpr uint32_t kMaxPending = 1'000'000;
inline constexpr uint32_t kMaxConnections = 60'000;
inline constexpr uint32_t kMaxPayloadBytes = 1U << 30;

// Reads a list such as "connections,payload=1,1kB,1MB" into sweeps that have no steps yet. A name
// without values gets the usual ones.
Expected<std::vector<Sweep>> ParseSweeps(std::string_view list);

// Makes a run for each value of each sweep, which differs from `base` in that one setting. Payload
// means the body if `base` has a body_size, and otherwise the attachment. Returns the last run,
// with `sweeps` filled in as far as they got.
Result RunSweeps(const Settings& base, const std::vector<Sweep>& sweeps, const Trial& trial);

}  // namespace flare::press
