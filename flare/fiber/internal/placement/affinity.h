// The kernel's controls over where the calling thread runs and where its memory comes from.

#pragma once

#include <system_error>
#include <vector>

namespace flare::internal {

// The CPUs on which the calling thread may run, ascending. Never empty.
std::vector<int> GetAllowedCpus();

std::error_code SetAllowedCpus(const std::vector<int>& cpus);

// Confines the calling thread to those of `cpus` that it may use now, and remembers all of them
// until the thread ends. Fails if it may use none. It does not allocate, so that the allocator's
// memory for a new thread can come from the right node.
std::error_code BindToCpus(const std::vector<int>& cpus);

// Before Linux 6.2, any change of a cpuset gives each of its threads the whole of it. This binds
// them again, within the mask of the calling thread, which must not be bound itself. A mask that
// the program has set for a thread is kept.
void RenewBindings();

// Has the calling thread take new pages from `node` while that has any free. A policy that the
// operator chose, as with numactl, is left in force.
std::error_code PreferMemoryOfNode(int node);

}  // namespace flare::internal
