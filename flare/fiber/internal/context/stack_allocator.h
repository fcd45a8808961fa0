#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "flare/fiber/internal/context/stack.h"

namespace flare::internal {

// A thread's 8 MiB. Where address space is too limited for many of those, less, and it logs so.
size_t ChooseStackBytes();
// How many more stacks of that size calls can have. Empty if address space has no limit.
std::optional<size_t> CountStacksThatFit(size_t stack_bytes);

// Carves stacks out of large mappings, and unmaps one when its last stack has come back.
// Thread-safe.
class StackAllocator {
 public:
  // Where address space is limited, the process's stacks together take no more of it than this many
  // times what they leave for the heap and for threads.
  enum class Share { kHalf = 1, kThreeQuarters = 3 };

  // Each stack holds at least `stack_bytes`.
  explicit StackAllocator(size_t stack_bytes, Share share = Share::kHalf);
  ~StackAllocator();

  // Empty if the share is used up, or the kernel has no more to give.
  std::optional<Stack> Allocate();

  // Returns the stack's pages to the kernel.
  void Free(Stack stack);

  // How many were allocated and not freed.
  size_t in_use();

 private:
  class Slab;

  bool AddSlab();

  const Share share_;
  const size_t gap_;
  const size_t stride_;  // From one stack to the next.

  std::mutex mutex_;
  std::map<char*, std::unique_ptr<Slab>> slabs_;  // By address.
  std::set<Slab*> with_room_;
  size_t in_use_ = 0;
};

}  // namespace flare::internal
