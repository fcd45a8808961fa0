// Lines: a path, and then templates. A refusal has a reason, the router finds a route only if a
// plain comparison says that it matches, and a variable's value is no longer than the path.

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/http/internal/path_template.h"
#include "flare/http/internal/router.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

using internal::PathTemplate;

bool Matches(const PathTemplate& pattern, std::string_view path) {
  if (!path.starts_with('/')) return false;
  if (!pattern.verb.empty() && internal::TakeVerb(&path) != pattern.verb) return false;
  const std::vector<std::string_view> segments = internal::Split(path.substr(1), '/');
  if (segments.size() < pattern.segments.size()) return false;
  for (size_t i = 0; i != pattern.segments.size(); ++i) {
    const auto& literal = pattern.segments[i];
    if (literal ? *literal != segments[i] : !internal::MatchesOneSegment(segments[i])) return false;
    path.remove_prefix(1 + segments[i].size());
  }
  return pattern.tail == PathTemplate::Tail::kNothing ? path.empty()
                                                      : internal::MatchesSegments(path);
}

}  // namespace

void Fuzz(std::string_view input) {
  const std::string_view path = internal::TakeUntil(&input, '\n');
  internal::HttpRouter<PathTemplate> router;
  bool any_matches = false;
  while (!input.empty()) {
    const auto parsed = PathTemplate::Parse(internal::TakeUntil(&input, '\n'));
    FLARE_CHECK(parsed || !parsed.error().message().empty());
    if (!parsed) continue;
    router.Add(*parsed) = *parsed;
    any_matches |= Matches(*parsed, path);
  }
  const PathTemplate* found = router.Find(path, [](const PathTemplate&) { return true; });
  FLARE_CHECK(found ? Matches(*found, path) : !any_matches);
  if (!found) return;
  for (const PathTemplate::Variable& variable : found->variables) {
    FLARE_CHECK(found->ValueOf(variable, path).size() < path.size());
  }
}

}  // namespace flare::test
