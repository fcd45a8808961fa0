#pragma once

namespace flare::internal {

// While it lives, a fiber that overruns its stack on the calling thread ends the process with
// DieOfStackOverflow. The first one installs a SIGSEGV handler for good, which passes every other
// fault to the handler that it replaced.
class OverflowTrap {
 public:
  OverflowTrap();
  ~OverflowTrap();
  OverflowTrap(const OverflowTrap&) = delete;
  OverflowTrap& operator=(const OverflowTrap&) = delete;

 private:
  void* signal_stack_ = nullptr;  // Null if the thread had one already.
};

}  // namespace flare::internal
