#include "flare/fiber/internal/placement/affinity.h"

#include <linux/mempolicy.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <memory>
#include <mutex>
#include <numeric>
#include <thread>
#include <utility>

namespace flare::internal {
namespace {

// A set of CPUs or of nodes, in the kernel's layout.
class Mask {
 public:
  // The most CPUs that Linux can be built for. cpu_set_t stops at 1,024.
  static constexpr int kBits = 8192;

  Mask() = default;
  explicit Mask(const std::vector<int>& bits) {
    for (int bit : bits) Add(bit);
  }

  // A number out of range names nothing that exists, and is ignored as the kernel would ignore it.
  void Add(int bit) {
    if (bit >= 0 && bit < kBits) words_[bit / kWordBits] |= Word{1} << (bit % kWordBits);
  }
  bool Has(int bit) const { return (words_[bit / kWordBits] >> (bit % kWordBits)) & 1; }

  Mask operator&(Mask other) const {
    for (size_t i = 0; i < words_.size(); ++i) other.words_[i] &= words_[i];
    return other;
  }
  bool operator==(const Mask&) const = default;

 private:
  using Word = unsigned long;
  static constexpr int kWordBits = sizeof(Word) * CHAR_BIT;

  std::array<Word, kBits / kWordBits> words_{};
};

std::error_code ErrorOf(long result) {
  return result < 0 ? std::error_code(errno, std::system_category()) : std::error_code();
}

// Thread 0 is the caller. Empty if the kernel does not say.
Mask ReadCpus(pid_t thread) {
  Mask mask;
  syscall(SYS_sched_getaffinity, thread, sizeof(mask), &mask);
  return mask;
}

std::error_code WriteCpus(pid_t thread, const Mask& mask) {
  return ErrorOf(syscall(SYS_sched_setaffinity, thread, sizeof(mask), &mask));
}

struct Binding {
  pid_t thread = 0;  // 0 while it is not in the list.
  Mask wanted;
  Mask given;
  Binding* next = nullptr;
};

std::mutex bindings_mutex;  // For the list, and all that is in it.
Binding* bindings = nullptr;
thread_local Binding own_binding;

void Unlist(void* binding) {
  const std::lock_guard lock(bindings_mutex);
  Binding** link = &bindings;
  while (*link && *link != binding) link = &(*link)->next;
  if (*link) *link = (*link)->next;  // A fork may have emptied the list.
}

// The listed threads are the parent's, and the child's own will get their memory.
void EmptyListInChild() {
  std::construct_at(&bindings_mutex);  // One of them may have held it.
  bindings = nullptr;
  own_binding.thread = 0;
}

// With a key, since a thread_local that has a destructor allocates.
void ListUntilThreadEnds(Binding& binding) {
  static pthread_key_t key;
  static const bool ready = pthread_key_create(&key, Unlist) == 0 &&
                            pthread_atfork(nullptr, nullptr, EmptyListInChild) == 0;
  if (!ready || pthread_setspecific(key, &binding) != 0) return;
  binding.thread = gettid();
  binding.next = std::exchange(bindings, &binding);
}

}  // namespace

std::vector<int> GetAllowedCpus() {
  std::vector<int> cpus;
  if (const Mask mask = ReadCpus(0); mask != Mask()) {
    for (int cpu = 0; cpu < Mask::kBits; ++cpu) {
      if (mask.Has(cpu)) cpus.push_back(cpu);
    }
  } else {
    cpus.resize(std::max(1U, std::thread::hardware_concurrency()));
    std::iota(cpus.begin(), cpus.end(), 0);
  }
  return cpus;
}

std::error_code SetAllowedCpus(const std::vector<int>& cpus) { return WriteCpus(0, Mask(cpus)); }

std::error_code BindToCpus(const std::vector<int>& cpus) {
  const Mask wanted(cpus);
  const Mask given = wanted & ReadCpus(0);
  const std::error_code error = WriteCpus(0, given);  // It may wait to be moved, so not under lock.
  const std::lock_guard lock(bindings_mutex);
  own_binding.wanted = wanted;
  own_binding.given = given;
  if (own_binding.thread == 0) ListUntilThreadEnds(own_binding);
  return error;
}

void RenewBindings() {
  const Mask allowed = ReadCpus(0);
  const std::lock_guard lock(bindings_mutex);
  for (Binding* binding = bindings; binding; binding = binding->next) {
    const Mask due = binding->wanted & allowed;
    const Mask has = ReadCpus(binding->thread);
    if (has == due || (has != allowed && has != binding->given)) continue;
    if (!WriteCpus(binding->thread, due)) binding->given = due;
  }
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
