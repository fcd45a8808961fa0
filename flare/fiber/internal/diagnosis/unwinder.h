#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "flare/fiber/internal/diagnosis/stack_sample.h"

namespace flare::internal {

// Turns samples of fibers' stacks into names of functions, by the unwind and symbol tables of the
// loaded files. Wrong samples give wrong names, and never a crash. It takes the dynamic loader's
// lock, reads files, and caches what it finds: keep one for one job, and off the monitor's thread.
class Unwinder {
 public:
  Unwinder();
  ~Unwinder();

  // An address in each function that is under way, innermost first, up to the fiber's task.
  std::vector<uintptr_t> Unwind(const StackSample& sample);

  // Such as "shop::Db::Query", or "libc.so.6+0x85f16" where the file has no name for it.
  const std::string& NameOf(uintptr_t address);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace flare::internal
