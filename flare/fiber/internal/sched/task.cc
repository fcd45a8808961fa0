#include "flare/fiber/internal/sched/task.h"

#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace flare::internal {

TaskProfile* TaskProfile::Named(std::string_view name, bool essential) {
  static std::mutex mutex;
  static auto& profiles = *new std::map<std::pair<std::string, bool>, TaskProfile*>;
  const std::lock_guard lock(mutex);
  const auto [entry, added] = profiles.try_emplace({std::string(name), essential});
  if (added) {
    entry->second = new TaskProfile(entry->first.first.c_str());
    if (essential) entry->second->MakeEssential();
  }
  return entry->second;
}

uint32_t TaskProfile::AssignNumber() {
  static constinit std::atomic<uint32_t> last{0};
  uint32_t none = 0;
  if (number() == 0) number_.compare_exchange_strong(none, ++last, std::memory_order_relaxed);
  return number();
}

}  // namespace flare::internal
