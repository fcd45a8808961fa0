#pragma once

#include <optional>
#include <string>

namespace flare::internal {

// The tightest CPU limit on this process's cgroup and its visible ancestors, in CPUs, under cgroup
// v1 or v2. Empty if there is none, or if none can be read.
//
// `root` goes before every path that is read, so that a test can supply its own /proc and /sys.
std::optional<double> ReadCpuQuota(const std::string& root = "");

}  // namespace flare::internal
