// The kernel's controls over where the calling thread runs and where its memory comes from.

#pragma once

#include <system_error>
#include <vector>

namespace flare::internal {

// The CPUs on which the calling thread may run, ascending. Never empty.
std::vector<int> GetAllowedCpus();

std::error_code SetAllowedCpus(const std::vector<int>& cpus);

// Has the calling thread take new pages from `node` while that has any free. A policy that the
// operator chose, as with numactl, is left in force.
std::error_code PreferMemoryOfNode(int node);

}  // namespace flare::internal
