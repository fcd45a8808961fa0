#include "flare/fiber/internal/placement/cpu_quota.h"

#include <fstream>
#include <sstream>
#include <string_view>
#include <vector>

namespace flare::internal {
namespace {

enum class Version { kV1, kV2 };

struct Cgroup {
  Version version;
  std::string path;  // from the top of its hierarchy
};

bool ListsCpuController(const std::string& comma_separated) {
  return ("," + comma_separated + ",").find(",cpu,") != std::string::npos;
}

// The cgroup that governs a process's CPU time. On a host that mounts both versions, the
// controller belongs to v1 if v1 lists it. Each line reads "id:controllers:path".
std::optional<Cgroup> FindCgroup(pid_t pid, const std::string& root) {
  std::optional<Cgroup> unified;
  std::ifstream file(root + "/proc/" + (pid == 0 ? "self" : std::to_string(pid)) + "/cgroup");
  std::string id, controllers, path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, path)) {
    if (ListsCpuController(controllers)) return Cgroup{Version::kV1, path};
    if (id == "0") unified = Cgroup{Version::kV2, path};
  }
  return unified;
}

// The folders of `cgroup` and of its ancestors. A container often mounts only its own part of the
// hierarchy, so the mount's root is taken off the cgroup's path. The kernel gives any process's
// path as the reader sees it, so the mounts are always our own. Each line of mountinfo reads
// "id parent device root mount-point options... - type source super-options".
std::vector<std::string> FindFolders(const std::string& root, const Cgroup& cgroup) {
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    std::string skipped, mount_root, mount_point, type, options;
    fields >> skipped >> skipped >> skipped >> mount_root >> mount_point;
    while (fields >> skipped && skipped != "-") continue;
    fields >> type >> skipped >> options;

    const bool has_controller = cgroup.version == Version::kV2
                                    ? type == "cgroup2"
                                    : type == "cgroup" && ListsCpuController(options);
    if (mount_root == "/") mount_root.clear();
    if (!has_controller || !(cgroup.path + "/").starts_with(mount_root + "/")) continue;

    std::string_view below = std::string_view(cgroup.path).substr(mount_root.size());
    if (below == "/.." || below.starts_with("/../")) continue;  // Outside our cgroup namespace.
    for (; !below.empty(); below = below.substr(0, below.rfind('/'))) {
      folders.push_back((root + mount_point).append(below));
    }
    folders.push_back(root + mount_point);
  }
  return folders;
}

// "No limit" is "max" in v2, which does not parse, and -1 in v1.
std::optional<double> ReadLimit(Version version, const std::string& folder) {
  double quota_us = 0, period_us = 0;
  if (version == Version::kV2) {
    std::ifstream(folder + "/cpu.max") >> quota_us >> period_us;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota_us;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period_us;
  }
  if (quota_us <= 0 || period_us <= 0) return std::nullopt;
  return quota_us / period_us;
}

}  // namespace

std::optional<double> ReadCpuQuota(pid_t pid, const std::string& root) {
  const std::optional<Cgroup> cgroup = FindCgroup(pid, root);
  if (!cgroup) return std::nullopt;
  std::optional<double> tightest;
  for (const std::string& folder : FindFolders(root, *cgroup)) {
    const std::optional<double> limit = ReadLimit(cgroup->version, folder);
    if (limit && (!tightest || *limit < *tightest)) tightest = limit;
  }
  return tightest;
}

}  // namespace flare::internal
