#include "flare/fiber/internal/context/stack_allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <fstream>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/context/stack_directory.h"

namespace flare::internal {
namespace {

constexpr size_t kStacksPerSlab = 64;
constexpr int kMadviseGuardInstall = 102;  // Linux 6.13. Older headers lack the name.
constexpr size_t kCanaryBytes = 512;       // Wider than the gaps that most frames leave unwritten.

// How many more pages the process may protect. Each splits a mapping in three, and guards may have
// half of the mappings that the kernel allows.
std::atomic<long>& ProtectionBudget() {
  static std::atomic<long> budget = [] {
    long max_mappings = 0;
    if (!(std::ifstream("/proc/sys/vm/max_map_count") >> max_mappings)) max_mappings = 65530;
    return max_mappings / 4;
  }();
  return budget;
}

}  // namespace

bool Stack::CanaryIsDead() const {
  const auto* words = reinterpret_cast<const uint64_t*>(bottom - kCanaryBytes);
  uint64_t written = 0;
  for (size_t i = 0; i < kCanaryBytes / sizeof(uint64_t); ++i) written |= words[i];
  return written != 0;
}

StackAllocator::StackAllocator(size_t stack_bytes)
    : page_bytes_(sysconf(_SC_PAGESIZE)),
      stack_bytes_((stack_bytes + page_bytes_ - 1) / page_bytes_ * page_bytes_) {}

StackAllocator::~StackAllocator() {
  while (!slabs_.empty()) {
    char* slab = slabs_.back()->base();
    slabs_.pop_back();
    munmap(slab, kStacksPerSlab * stride());
  }
  if (protected_pages_ != 0) ProtectionBudget() += protected_pages_;
}

std::optional<Stack> StackAllocator::Allocate() {
  const std::lock_guard lock(mutex_);
  if (!free_.empty()) {
    const Stack stack = free_.back();
    free_.pop_back();
    return stack;
  }
  if (uncarved_ == 0) {
    const size_t bytes = kStacksPerSlab * stride();
    void* slab = System().mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (slab == MAP_FAILED) return std::nullopt;
    madvise(slab, bytes, MADV_NOHUGEPAGE);  // A fiber seldom touches more than two pages.
    slabs_.push_back(
        std::make_unique<StackListing>(static_cast<char*>(slab), stride(), kStacksPerSlab));
    uncarved_ = kStacksPerSlab;
  }
  char* page = slabs_.back()->base() + --uncarved_ * stride();
  return Stack{.bottom = page + page_bytes_, .size = stack_bytes_, .guarded = Guard(page)};
}

void StackAllocator::Free(Stack stack) {
  madvise(stack.bottom, stack.size, MADV_DONTNEED);
  const std::lock_guard lock(mutex_);
  free_.push_back(stack);
}

bool StackAllocator::Guard(char* page) {
  if (light_guards_work_) {
    if (System().madvise(page, page_bytes_, kMadviseGuardInstall) == 0) return true;
    light_guards_work_ = false;
  }
  if (ProtectionBudget()-- > 0 && System().mprotect(page, page_bytes_, PROT_NONE) == 0) {
    ++protected_pages_;
    return true;
  }
  ++ProtectionBudget();
  FLARE_LOG_WARNING_ONCE(
      "Guard pages have used their half of vm.max_map_count, so further fiber stacks are checked "
      "with a canary, which finds an overflow late. Raise that limit, or use Linux 6.13 or later.");
  return false;
}

}  // namespace flare::internal
