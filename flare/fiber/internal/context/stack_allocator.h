#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace flare::internal {

class StackListing;

// Memory for a fiber's frames, with one page below it that it must never touch.
struct Stack {
  char* top() const { return bottom + size; }

  // For a stack without a guard: whether something was written just below it. The canary is the
  // zeros of an untouched page, so it takes no memory.
  bool CanaryIsDead() const;

  char* bottom;
  size_t size;
  bool guarded;  // Whether touching the page below faults.
};

// Carves stacks out of large mappings, and guards them in the cheapest way that the kernel allows.
// Address space is kept for reuse; memory is not. Thread-safe.
class StackAllocator {
 public:
  // Rounds `stack_bytes` up to whole pages.
  explicit StackAllocator(size_t stack_bytes);
  ~StackAllocator();

  // Empty if the kernel has no more to give.
  std::optional<Stack> Allocate();

  // Returns the stack's pages to the kernel.
  void Free(Stack stack);

 private:
  size_t stride() const { return page_bytes_ + stack_bytes_; }
  bool Guard(char* page);

  const size_t page_bytes_;
  const size_t stack_bytes_;

  std::mutex mutex_;
  std::vector<std::unique_ptr<StackListing>> slabs_;
  size_t uncarved_ = 0;  // Stacks left in the last slab.
  std::vector<Stack> free_;
  bool light_guards_work_ = true;
  long protected_pages_ = 0;
};

}  // namespace flare::internal
