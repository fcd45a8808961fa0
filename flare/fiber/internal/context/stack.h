#pragma once

#include <cstddef>

namespace flare::internal {

// Memory for a fiber's frames, above a gap that nothing may touch. Only touched pages take memory.
struct Stack {
  // Trimming leaves this much at the top alone, so that an ordinary call never faults twice.
  static constexpr size_t kShallowBytes = size_t{128} * 1024;

  char* top() const { return bottom + size; }

  // Whether pages beyond the shallow part are in use. The first reads a part of one, and misses
  // frames that have left that part zero. The second asks the kernel.
  bool LooksDeep() const;
  bool IsDeep() const;

  // Returns those pages to the kernel. No frame may be there.
  void Trim() const;

  char* bottom;
  size_t size;
  size_t gap;
  bool guarded;  // Whether touching the gap faults. If not, the stack needs a RovingGuard.
};

}  // namespace flare::internal
