#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "flare/fiber/internal/diagnosis/stack_sample.h"

namespace flare::internal {

// Finds the frames in samples of stacks, by the unwind tables of the loaded files. Wrong samples
// give wrong frames, and never a crash. It takes the dynamic loader's lock, and caches what it
// finds: keep one for one job, and off the monitor's thread.
class Unwinder {
 public:
  Unwinder();
  ~Unwinder();

  // An address in each function that is under way, innermost first, up to the fiber's task or the
  // thread's start. Symbols has their names.
  std::vector<uintptr_t> Unwind(const StackSample& sample);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace flare::internal
