#include "flare/fiber/internal/placement/address_space.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string_view>

namespace flare::internal {
namespace {

// From a file of lines like "VmSize:  1024 kB". Zero if it cannot be read.
size_t ReadBytes(const std::string& path, std::string_view field) {
  std::ifstream file(path);
  for (std::string word; file >> word && word != field;) {
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  size_t kibibytes = 0;
  file >> kibibytes;
  return kibibytes * 1024;
}

bool OvercommitIsForbidden(const std::string& root) {
  return std::ifstream(root + "/proc/sys/vm/overcommit_memory").get() == '2';
}

}  // namespace

std::optional<AddressSpace> ReadAddressSpace(const std::string& root) {
  std::optional<AddressSpace> tightest;
  const auto consider = [&](const char* name, size_t limit, size_t used) {
    const size_t left = limit - std::min(used, limit);
    if (!tightest || left < tightest->bytes_left) tightest = {left, name};
  };
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    consider("ulimit -v", limit.rlim_cur, ReadBytes(root + "/proc/self/status", "VmSize:"));
  }
  if (getrlimit(RLIMIT_DATA, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    consider("ulimit -d", limit.rlim_cur, ReadBytes(root + "/proc/self/status", "VmData:"));
  }
  if (OvercommitIsForbidden(root)) {
    const std::string meminfo = root + "/proc/meminfo";
    if (const size_t commit_limit = ReadBytes(meminfo, "CommitLimit:")) {
      consider("vm.overcommit_memory=2", commit_limit, ReadBytes(meminfo, "Committed_AS:"));
    }
  }
  return tightest;
}

}  // namespace flare::internal
