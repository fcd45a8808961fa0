#pragma once

#include <fmt/core.h>

#include <functional>
#include <initializer_list>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "flare/base/expected.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {

// The factories that one half of override_nslb can name. Thread-safe.
template <class Factory>
class Registry {
 public:
  // `kind` says in errors what they make.
  Registry(const char* kind, std::initializer_list<std::pair<const std::string, Factory>> built_in)
      : kind_(kind), factories_(built_in) {}

  bool Add(std::string_view name, Factory factory) {
    if (name.empty() || name.find('+') != std::string_view::npos) return false;
    const std::lock_guard lock(mutex_);
    return factories_.emplace(name, std::move(factory)).second;
  }

  // The factory lives as long as the registry. A failure lists the names that there are.
  Expected<const Factory*> Find(std::string_view name) {
    const std::lock_guard lock(mutex_);
    if (const auto found = factories_.find(name); found != factories_.end()) return &found->second;
    std::string names;
    for (const auto& entry : factories_) names += (names.empty() ? "" : ", ") + entry.first;
    return Status(rpc::STATUS_NOT_SUPPORTED,
                  fmt::format("override_nslb names the {} \"{}\", and there are only {}", kind_,
                              name, names));
  }

 private:
  const char* const kind_;
  std::mutex mutex_;
  std::map<std::string, Factory, std::less<>> factories_;
};

}  // namespace flare::internal
