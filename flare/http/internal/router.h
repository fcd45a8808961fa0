#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace flare::internal {

// Finds the Route for a path: the one added for exactly that path, or else the one with the longest
// prefix. Prefixes end at segment boundaries: "/a" covers "/a" and "/a/b" but not "/ab", and "/a/"
// covers only what lies below. Paths are compared as they were sent, without decoding.
//
// Any number of threads may call Find once no more routes are added.
template <class Route>
class HttpRouter {
 public:
  // Each returns the route, and first makes an empty one if need be.
  Route& AddPath(std::string_view path) { return paths_[std::string(path)]; }
  Route& AddPrefix(std::string_view prefix) { return prefixes_[std::string(prefix)]; }

  bool empty() const { return paths_.empty() && prefixes_.empty(); }

  const Route* Find(std::string_view path) const {
    if (const auto exact = paths_.find(path); exact != paths_.end()) return &exact->second;
    // Of the prefixes of one path, the longer sorts later.
    for (auto entry = prefixes_.upper_bound(path); entry != prefixes_.begin();) {
      const auto& [prefix, route] = *--entry;
      if (Covers(prefix, path)) return &route;
    }
    return nullptr;
  }

 private:
  static bool Covers(std::string_view prefix, std::string_view path) {
    return path.starts_with(prefix) &&
           (path.size() == prefix.size() || prefix.ends_with('/') || path[prefix.size()] == '/');
  }

  std::map<std::string, Route, std::less<>> paths_;
  std::map<std::string, Route, std::less<>> prefixes_;
};

}  // namespace flare::internal
