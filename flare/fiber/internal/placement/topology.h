#pragma once

#include <optional>
#include <string>
#include <vector>

namespace flare::internal {

// The CPUs that a process may use, and where they are. A plain value, so that a test can describe
// a machine that it does not run on. CPUs and nodes go by the kernel's numbers.
struct Topology {
  struct Node {
    int index = 0;
    std::vector<int> cpus;  // ascending, and never empty
  };

  // The NUMA nodes on which the process may run, each with the CPUs that it may use there.
  std::vector<Node> nodes;

  // The CPU time that the process's cgroups allow it, in CPUs, if they limit it.
  std::optional<double> cpu_quota;

  // Reads the machine's layout, the process's affinity mask and its cgroup quota. Where the layout
  // cannot be read, gives one node.
  static Topology OfThisProcess();

  // The machine that an hwloc description such as "node:2 core:19 pu:2" stands for, with all of
  // its CPUs allowed. Has no nodes if the description is malformed.
  static Topology Synthetic(const std::string& description);

  // What is left under an affinity mask that allows only `cpus`.
  Topology RestrictedTo(const std::vector<int>& cpus) const;

  int CountCpus() const;
};

// The CPUs in the calling thread's affinity mask, capped by the cgroup quota, as they are now.
double ReadUsableCpus();

}  // namespace flare::internal
