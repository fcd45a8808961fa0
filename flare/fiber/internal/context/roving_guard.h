// Guards a stack's gap on a kernel without MADV_GUARD_INSTALL, where mprotect is the only way.
//
// Each protected gap costs two mappings, and vm.max_map_count allows too few for 100,000 fibers.
// But a fiber can overflow only while it runs. So a gap is protected when its fiber is about to
// run, and stays so until the mappings are needed for another: the oldest whose fiber is not
// running then gives them up.
//
// Hold exchanges the state for kHeld, and eviction changes only kSet to kUnset. So either the
// evictor passes this guard over, or Hold sees kUnset. It then takes the lock that the evictor
// holds until it has finished, and protects the gap again.
#pragma once

#include <atomic>
#include <cstddef>
#include <list>

#include "flare/fiber/internal/context/stack.h"

namespace flare::internal {

class RovingGuard {
 public:
  explicit RovingGuard(const Stack& stack) : gap_(stack.bottom - stack.gap), bytes_(stack.gap) {}
  ~RovingGuard();
  RovingGuard(const RovingGuard&) = delete;
  RovingGuard& operator=(const RovingGuard&) = delete;

  // The gap is protected from Hold to Release. For whoever runs the stack's fiber.
  void Hold();
  void Release();

 private:
  enum class State { kUnset, kSet, kHeld };
  struct Roster;

  static bool EvictOldest(Roster& roster);
  void Unset(Roster& roster);

  char* const gap_;
  const size_t bytes_;
  std::atomic<State> state_{State::kUnset};
  std::list<RovingGuard*>::iterator place_;  // In the roster, unless it is unset.
};

}  // namespace flare::internal
