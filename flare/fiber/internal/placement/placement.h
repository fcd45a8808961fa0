// Decides how many workers there are, how they form scheduling groups, and where each group runs.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flare/fiber/internal/placement/topology.h"

namespace flare::internal {

// The most workers in a group when the options do not say. A larger group evens out load better;
// a smaller one has fewer workers contending for its queue and its epoll set.
inline constexpr int kDefaultGroupSize = 16;

struct PlacementOptions {
  // The number of workers. 0: one for each usable CPU.
  int concurrency_hint = 0;

  // The most workers in one group. 0: chosen from the topology.
  int scheduling_group_size = 0;

  // Unset: bind groups to nodes if there are several, but never change the number of workers. True:
  // also round the workers up until the groups divide evenly among the nodes. False: bind nothing.
  std::optional<bool> numa_aware;

  // Which node is dealt the first group, modulo their number. The processes of a host should differ
  // in it, or all would lean on the same node.
  unsigned first_node = 0;
};

struct GroupPlan {
  int workers = 0;

  // The kernel's number for the group's NUMA node. Groups with equal numbers are near each other.
  // The numbers need not be consecutive, and all unbound groups have the same one.
  int node = 0;

  // Every worker of the group may run on any of these. Empty: bind nothing.
  std::vector<int> cpus;
};

struct Placement {
  // At least one, each with at least one worker.
  std::vector<GroupPlan> groups;

  // The CPUs in the affinity mask, capped by the cgroup quota.
  double usable_cpus = 0;

  int CountWorkers() const;

  // One line, for the log.
  std::string ToString() const;
};

// A pure function. `topology` must have a node, and no option may be negative. With only one node
// or one group, nothing is bound.
Placement PlanPlacement(const Topology& topology, const PlacementOptions& options);

// Confines the calling thread to the group's CPUs, and has it prefer the memory of the group's
// node. Where that is not permitted, or the CPUs do not exist, warns once for the process and
// carries on.
void BindThisThread(const GroupPlan& group);

}  // namespace flare::internal
