#include "flare/fiber/internal/placement/topology.h"

#include <hwloc.h>

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "flare/fiber/internal/placement/affinity.h"
#include "flare/fiber/internal/placement/cpu_quota.h"

namespace flare::internal {
namespace {

using Hwloc = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

// Sets hwloc up to find NUMA nodes and CPUs, and no caches or devices. Null if it cannot start.
Hwloc OpenHwloc() {
  hwloc_topology_t hwloc = nullptr;
  if (hwloc_topology_init(&hwloc) != 0) return {nullptr, hwloc_topology_destroy};
  hwloc_topology_set_all_types_filter(hwloc, HWLOC_TYPE_FILTER_KEEP_NONE);
  // A node takes its CPUs from the object that it hangs on, so those two kinds must stay.
  hwloc_topology_set_type_filter(hwloc, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_type_filter(hwloc, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
  // A cpuset may allow a node's CPUs and not its memory. Those CPUs still need their node.
  hwloc_topology_set_flags(hwloc, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  // This component moves the calling thread to every CPU in turn, to learn about caches.
  hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  return {hwloc, hwloc_topology_destroy};
}

// Nodes of high-bandwidth or expansion memory repeat the CPUs of the ordinary node beside them,
// which hwloc lists first. Each CPU counts only for its first node.
Topology Load(hwloc_topology_t hwloc) {
  Topology topology;
  if (hwloc_topology_load(hwloc) != 0) return topology;
  std::set<int> seen;
  hwloc_obj_t object = nullptr;
  while ((object = hwloc_get_next_obj_by_type(hwloc, HWLOC_OBJ_NUMANODE, object)) != nullptr) {
    Topology::Node node{.index = static_cast<int>(object->os_index), .cpus = {}};
    for (int cpu = -1; (cpu = hwloc_bitmap_next(object->cpuset, cpu)) != -1;) {
      if (seen.insert(cpu).second) node.cpus.push_back(cpu);
    }
    if (!node.cpus.empty()) topology.nodes.push_back(std::move(node));
  }
  return topology;
}

}  // namespace

Topology Topology::OfThisProcess() {
  const std::vector<int> allowed = GetAllowedCpus();
  Topology topology;
  if (const Hwloc hwloc = OpenHwloc()) topology = Load(hwloc.get()).RestrictedTo(allowed);
  if (std::cmp_not_equal(topology.CountCpus(), allowed.size())) {
    topology.nodes = {Node{.index = 0, .cpus = allowed}};
  }
  topology.cpu_quota = ReadCpuQuota();
  return topology;
}

Topology Topology::Synthetic(const std::string& description) {
  const Hwloc hwloc = OpenHwloc();
  if (!hwloc || hwloc_topology_set_synthetic(hwloc.get(), description.c_str()) != 0) return {};
  return Load(hwloc.get());
}

Topology Topology::RestrictedTo(const std::vector<int>& cpus) const {
  const std::set<int> allowed(cpus.begin(), cpus.end());
  Topology restricted = *this;
  for (Node& node : restricted.nodes) {
    std::erase_if(node.cpus, [&](int cpu) { return !allowed.contains(cpu); });
  }
  std::erase_if(restricted.nodes, [](const Node& node) { return node.cpus.empty(); });
  return restricted;
}

int Topology::CountCpus() const {
  size_t count = 0;
  for (const Node& node : nodes) count += node.cpus.size();
  return static_cast<int>(count);
}

double ReadUsableCpus() {
  const auto cpus = static_cast<double>(GetAllowedCpus().size());
  return std::min(cpus, ReadCpuQuota().value_or(cpus));
}

}  // namespace flare::internal
