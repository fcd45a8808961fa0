#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "flare/http/internal/path_template.h"

namespace flare::internal {

// Finds the Route for a path, among those that were added for templates. They form a tree with a
// level for each segment, so a search looks only at templates that match the path so far.
//
// Of two templates that match, the more specific comes first: at the first segment where they
// differ, a literal comes before "*", that before "**", and that before a prefix. If one with a
// verb matches, those without a verb do not.
//
// Any number of threads may call Find once no more routes are added.
template <class Route>
class HttpRouter {
 public:
  // Returns the route, and first makes an empty one if need be. It never moves. Templates that
  // differ only in their variables have the same.
  Route& Add(const PathTemplate& pattern) {
    Node* node = pattern.verb.empty() ? &root_ : &ChildOf(verbs_, pattern.verb);
    std::string path;
    bool is_exact = pattern.tail == Tail::kNothing;
    for (const std::optional<std::string>& literal : pattern.segments) {
      if (!literal && !node->wildcard) node->wildcard = std::make_unique<Node>();
      node = literal ? &ChildOf(*node, *literal) : node->wildcard.get();
      is_exact &= literal.has_value();
      path.append("/").append(literal.value_or(""));
    }
    std::optional<Route>& route = node->routes[static_cast<size_t>(pattern.tail)];
    if (route) return *route;
    route.emplace();
    if (is_exact) {
      node->path = pattern.verb.empty() ? path : path + ":" + pattern.verb;
      exact_.emplace(node->path, &*route);
    }
    return *route;
  }

  // The first route that matches `path` and that `takes` returns true for; null if there is none.
  // `takes` may be asked twice about one.
  const Route* Find(std::string_view path, auto takes) const {
    const auto exact = exact_.find(path);
    if (exact != exact_.end() && takes(*exact->second)) return exact->second;
    return Search(path, takes);
  }

 private:
  using Tail = PathTemplate::Tail;

  struct Node {
    std::string name;  // These two are what the maps' keys point to.
    std::string path;
    std::unordered_map<std::string_view, std::unique_ptr<Node>> children;
    std::unique_ptr<Node> wildcard;
    std::array<std::optional<Route>, PathTemplate::kTails> routes;  // By their tail.
  };

  static Node& ChildOf(Node& parent, const std::string& name) {
    if (const auto found = parent.children.find(name); found != parent.children.end()) {
      return *found->second;
    }
    auto child = std::make_unique<Node>();
    child->name = name;
    const std::string_view key = child->name;
    return *parent.children.emplace(key, std::move(child)).first->second;
  }

  static const Node* FindChild(const Node& parent, std::string_view name) {
    const auto found = parent.children.find(name);
    return found == parent.children.end() ? nullptr : found->second.get();
  }

  // Out of line, so that an exact path does not pay for its registers.
  [[gnu::noinline]] const Route* Search(std::string_view path, auto& takes) const {
    if (!path.starts_with('/')) return nullptr;
    std::string_view stem = path;
    if (const Node* root = verbs_.children.empty() ? nullptr : FindChild(verbs_, TakeVerb(&stem))) {
      bool matched = false;
      const Route* route = Descend(*root, stem, [&](const Route& candidate) {
        matched = true;
        return takes(candidate);
      });
      if (matched) return route;
    }
    return Descend(root_, path, takes);
  }

  // `rest` is empty, or starts with '/'.
  static const Route* Descend(const Node& node, std::string_view rest, const auto& takes) {
    if (!rest.empty()) {
      const std::string_view segment = rest.substr(1, rest.find('/', 1) - 1);
      const Node* wildcard = MatchesOneSegment(segment) ? node.wildcard.get() : nullptr;
      for (const Node* child : {FindChild(node, segment), wildcard}) {
        if (!child) continue;
        if (auto* route = Descend(*child, rest.substr(1 + segment.size()), takes)) return route;
      }
    }
    for (size_t tail = 0; tail != node.routes.size(); ++tail) {
      const std::optional<Route>& route = node.routes[tail];
      if (route && Matches(static_cast<Tail>(tail), rest) && takes(*route)) return &*route;
    }
    return nullptr;
  }

  static bool Matches(Tail tail, std::string_view rest) {
    if (tail == Tail::kSegments) return MatchesSegments(rest);
    return tail == Tail::kAnything || rest.empty() == (tail == Tail::kNothing);
  }

  Node root_;
  Node verbs_;  // Each child is the root for the templates with one verb.
  std::unordered_map<std::string_view, const Route*> exact_;  // A short cut into the tree.
};

}  // namespace flare::internal
