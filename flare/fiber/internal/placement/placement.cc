#include "flare/fiber/internal/placement/placement.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "flare/base/logging.h"
#include "flare/fiber/internal/placement/affinity.h"

namespace flare::internal {
namespace {

int DivideRoundingUp(int dividend, int divisor) { return (dividend - 1) / divisor + 1; }

// The first of the fewest groups of at most `group_size` that share `workers` evenly.
int SizeOfNextGroup(int workers, int group_size) {
  return DivideRoundingUp(workers, DivideRoundingUp(workers, group_size));
}

void AddGroups(int workers, int group_size, const Topology::Node& node, Placement& placement) {
  while (workers > 0) {
    const int size = SizeOfNextGroup(workers, group_size);
    placement.groups.push_back({.workers = size, .node = node.index, .cpus = node.cpus});
    workers -= size;
  }
}

// Gives every node the same number of workers. If the options fix the size of a group, whole
// groups are added until every node has as many; if not, the groups are cut to fit the nodes.
std::vector<int> ShareEqually(int workers, const PlacementOptions& options, int nodes) {
  if (options.scheduling_group_size == 0) {
    return std::vector<int>(nodes, DivideRoundingUp(workers, nodes));
  }
  const int groups = DivideRoundingUp(workers, options.scheduling_group_size);
  const double workers_on_node = 1.0 * workers * DivideRoundingUp(groups, nodes) / groups;
  return std::vector<int>(nodes, static_cast<int>(std::ceil(workers_on_node)));
}

// Deals exactly `workers`, a group at a time, to the nodes in turn. One that lacks room for the
// group is passed over, unless all do. No node gets more workers than it has CPUs until all are
// full, and then the deal starts over.
std::vector<int> ShareInTurn(int workers, int group_size, size_t turn, const Topology& topology) {
  const size_t nodes = topology.nodes.size();
  std::vector<int> shares(nodes);
  std::vector<int> room(nodes);
  while (workers > 0) {
    const int most_room = *std::max_element(room.begin(), room.end());
    if (most_room == 0) {
      std::transform(topology.nodes.begin(), topology.nodes.end(), room.begin(),
                     [](const Topology::Node& each) { return each.cpus.size(); });
      continue;
    }
    const int dealt = std::min(SizeOfNextGroup(workers, group_size), most_room);
    while (room[turn % nodes] < dealt) ++turn;
    const size_t node = turn++ % nodes;
    shares[node] += dealt;
    room[node] -= dealt;
    workers -= dealt;
  }
  return shares;
}

// In the kernel's notation: "0-18,38-56".
std::string FormatCpus(const std::vector<int>& cpus) {
  std::string text;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", cpus[first]);
    if (last != first) text += fmt::format("-{}", cpus[last]);
  }
  return text;
}

}  // namespace

int Placement::CountWorkers() const {
  int workers = 0;
  for (const GroupPlan& group : groups) workers += group.workers;
  return workers;
}

std::string Placement::ToString() const {
  const auto plural = [](double count) { return count == 1 ? "" : "s"; };
  std::string text = fmt::format("{} worker{} in {} group{} for {:g} usable CPU{}:", CountWorkers(),
                                 plural(CountWorkers()), groups.size(),
                                 groups.size() == 1 ? "" : "s", usable_cpus, plural(usable_cpus));
  for (size_t i = 0; i < groups.size(); ++i) {
    const GroupPlan& group = groups[i];
    const bool is_last = i + 1 == groups.size();
    text += fmt::format(" {}", group.workers);
    if (!is_last && groups[i + 1].node == group.node) {
      text += " +";
    } else if (group.cpus.empty()) {
      text += ", not bound";
    } else {
      text += fmt::format(" on node {} (CPUs {}){}", group.node, FormatCpus(group.cpus),
                          is_last ? "" : ",");
    }
  }
  return text;
}

Placement PlanPlacement(const Topology& topology, const PlacementOptions& options) {
  FLARE_CHECK(!topology.nodes.empty());
  FLARE_CHECK(options.concurrency_hint >= 0 && options.scheduling_group_size >= 0);

  Placement placement;
  const double cpus = topology.CountCpus();
  placement.usable_cpus = std::min(cpus, topology.cpu_quota.value_or(cpus));

  // A fraction of a CPU gets a worker of its own, or that part of the quota could not be used.
  const int workers = options.concurrency_hint > 0
                          ? options.concurrency_hint
                          : static_cast<int>(std::ceil(placement.usable_cpus));
  const int group_size =
      options.scheduling_group_size > 0 ? options.scheduling_group_size : kDefaultGroupSize;
  const int nodes = static_cast<int>(topology.nodes.size());

  // With one node, the affinity mask already says all that binding would.
  if (nodes == 1 || options.numa_aware == false) {
    AddGroups(workers, group_size, {.index = topology.nodes[0].index, .cpus = {}}, placement);
    return placement;
  }
  const std::vector<int> shares =
      options.numa_aware == true ? ShareEqually(workers, options, nodes)
                                 : ShareInTurn(workers, group_size, options.first_node, topology);
  for (int i = 0; i < nodes; ++i) AddGroups(shares[i], group_size, topology.nodes[i], placement);
  // A lone group has no other to keep apart from, and only the kernel knows which node is busy.
  if (placement.groups.size() == 1) placement.groups[0].cpus.clear();
  return placement;
}

void BindThisThread(const GroupPlan& group) {
  if (group.cpus.empty()) return;
  const char* what = "workers";
  std::error_code error = BindToCpus(group.cpus);
  if (!error) {
    what = "memory";
    error = PreferMemoryOfNode(group.node);
  }
  static std::atomic_flag warned;
  if (error && !warned.test_and_set()) {
    FLARE_LOG_WARNING("cannot bind {} to NUMA node {} (CPUs {}): {}; carrying on without", what,
                      group.node, FormatCpus(group.cpus), error.message());
  }
}

}  // namespace flare::internal
