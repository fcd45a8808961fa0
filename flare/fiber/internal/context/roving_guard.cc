#include "flare/fiber/internal/context/roving_guard.h"

#include <sys/mman.h>

#include <cerrno>
#include <fstream>
#include <mutex>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"

namespace flare::internal {

struct RovingGuard::Roster {
  static Roster& Get() {
    static auto& roster = *new Roster;
    return roster;
  }

  // Guards may have half of the mappings that the kernel allows.
  static size_t ReadCapacity() {
    size_t max_mappings = 0;
    if (!(std::ifstream("/proc/sys/vm/max_map_count") >> max_mappings)) max_mappings = 65530;
    return max_mappings / 4;
  }

  const size_t capacity = ReadCapacity();
  std::mutex mutex;
  std::list<RovingGuard*> guards;  // Those that are set or held, oldest first.
};

RovingGuard::~RovingGuard() {
  Roster& roster = Roster::Get();
  const std::lock_guard lock(roster.mutex);
  if (state_ != State::kUnset) Unset(roster);
}

void RovingGuard::Hold() {
  if (state_.exchange(State::kHeld) == State::kSet) return;
  Roster& roster = Roster::Get();
  const std::lock_guard lock(roster.mutex);
  if (roster.guards.size() >= roster.capacity) EvictOldest(roster);
  while (System().mprotect(gap_, bytes_, PROT_NONE) != 0) {
    if (EvictOldest(roster)) continue;  // The rest of the program has more than its half.
    FLARE_LOG_ERROR_EVERY_SECOND("Cannot guard a fiber's stack: {}. Raise vm.max_map_count.",
                                 ErrnoText(errno));
    state_ = State::kUnset;
    return;
  }
  place_ = roster.guards.insert(roster.guards.end(), this);
}

void RovingGuard::Release() {
  if (state_.load(std::memory_order_relaxed) != State::kHeld) return;
  state_.store(State::kSet, std::memory_order_release);
}

bool RovingGuard::EvictOldest(Roster& roster) {
  for (RovingGuard* guard : roster.guards) {
    State idle = State::kSet;
    if (!guard->state_.compare_exchange_strong(idle, State::kUnset)) continue;
    guard->Unset(roster);
    FLARE_LOG_WARNING_ONCE(
        "There are too many fibers to guard all their stacks at once, so resuming one may cost two "
        "system calls. Raise vm.max_map_count, or use Linux 6.13 or later.");
    return true;
  }
  return false;
}

void RovingGuard::Unset(Roster& roster) {
  System().mprotect(gap_, bytes_, PROT_READ | PROT_WRITE);  // The three mappings become one again.
  roster.guards.erase(place_);
}

}  // namespace flare::internal
