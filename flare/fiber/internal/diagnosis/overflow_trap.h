#pragma once

#include <memory>

namespace flare::internal {

// While it lives, a fiber that overruns its stack on the calling thread ends the process with
// DieOfStackOverflow. The first one installs a SIGSEGV handler for good, which passes every other
// fault to the handler that it replaced.
class OverflowTrap {
 public:
  OverflowTrap();
  ~OverflowTrap();

 private:
  std::unique_ptr<char[]> signal_stack_;  // Null if the thread had one already.
};

}  // namespace flare::internal
