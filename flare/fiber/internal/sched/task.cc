#include "flare/fiber/internal/sched/task.h"

#include <map>
#include <mutex>
#include <string>

namespace flare::internal {

TaskProfile* TaskProfile::Named(std::string_view name) {
  static std::mutex mutex;
  static auto& profiles = *new std::map<std::string, TaskProfile*>;
  const std::lock_guard lock(mutex);
  const auto [entry, added] = profiles.try_emplace(std::string(name));
  if (added) entry->second = new TaskProfile(entry->first.c_str());
  return entry->second;
}

}  // namespace flare::internal
