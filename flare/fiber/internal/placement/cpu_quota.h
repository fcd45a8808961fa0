#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace flare::internal {

// The tightest CPU limit on a process's cgroup and its visible ancestors, in CPUs, under cgroup v1
// or v2. Empty if there is none, or if none can be read. A `pid` of 0 is this process.
//
// `root` goes before every path that is read, so that a test can supply its own /proc and /sys.
std::optional<double> ReadCpuQuota(pid_t pid = 0, const std::string& root = "");

}  // namespace flare::internal
