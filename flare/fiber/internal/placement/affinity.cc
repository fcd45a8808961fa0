#include "flare/fiber/internal/placement/affinity.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <numeric>
#include <thread>

namespace flare::internal {
namespace {

// A set of CPUs or of nodes, in the kernel's layout.
class Mask {
 public:
  // The most CPUs that Linux can be built for. cpu_set_t stops at 1,024.
  static constexpr int kBits = 8192;

  // A number out of range names nothing that exists, and is ignored as the kernel would ignore it.
  void Add(int bit) {
    if (bit >= 0 && bit < kBits) words_[bit / kWordBits] |= Word{1} << (bit % kWordBits);
  }
  bool Has(int bit) const { return (words_[bit / kWordBits] >> (bit % kWordBits)) & 1; }

 private:
  using Word = unsigned long;
  static constexpr int kWordBits = sizeof(Word) * CHAR_BIT;

  std::array<Word, kBits / kWordBits> words_{};
};

std::error_code ErrorOf(long result) {
  return result < 0 ? std::error_code(errno, std::system_category()) : std::error_code();
}

}  // namespace

std::vector<int> GetAllowedCpus() {
  std::vector<int> cpus;
  if (Mask mask; syscall(SYS_sched_getaffinity, 0, sizeof(mask), &mask) > 0) {
    for (int cpu = 0; cpu < Mask::kBits; ++cpu) {
      if (mask.Has(cpu)) cpus.push_back(cpu);
    }
  } else {
    cpus.resize(std::max(1U, std::thread::hardware_concurrency()));
    std::iota(cpus.begin(), cpus.end(), 0);
  }
  return cpus;
}

std::error_code SetAllowedCpus(const std::vector<int>& cpus) {
  Mask mask;
  for (int cpu : cpus) mask.Add(cpu);
  return ErrorOf(syscall(SYS_sched_setaffinity, 0, sizeof(mask), &mask));
}

std::error_code PreferMemoryOfNode(int node) {
  int policy = MPOL_DEFAULT;
  if (auto error = ErrorOf(syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL))) {
    return error;
  }
  if (policy != MPOL_DEFAULT) return {};
  Mask mask;
  mask.Add(node);
  return ErrorOf(syscall(SYS_set_mempolicy, MPOL_PREFERRED, &mask, size_t{Mask::kBits}));
}

}  // namespace flare::internal
