#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/expected.h"

namespace flare::internal {

// A set of paths, and the parts of them that have names. Plain handlers and REST routes share it,
// and HttpRouter matches it. The syntax is that of google.api.http:
//
//   /v1/{name=shelves/*/books/*}:archive     /files/{owner}/{path=**}
//
// Literals are compared as they were sent, without decoding.
struct PathTemplate {
  // What may follow the segments.
  enum class Tail : uint8_t {
    kNothing,
    kSegments,   // "**": any number of segments.
    kSomething,  // A '/' and whatever else.
    kAnything,   // That, or nothing.
  };
  static constexpr size_t kTails = 4;

  // It stands for the segments from `begin` to before `end`. The tail counts as one more.
  struct Variable {
    std::string name;
    size_t begin;
    size_t end;
  };

  // A failure quotes `text` and says what is wrong with it.
  static Expected<PathTemplate> Parse(std::string_view text);
  // In these two no character has a meaning. Their argument starts with '/'.
  static PathTemplate Exactly(std::string_view path);
  // "/a" covers "/a" and "/a/b" but not "/ab", and "/a/" covers only what lies below.
  static PathTemplate Prefix(std::string_view prefix);

  // The value of `variable` in a `path` that matches. It is percent-decoded, except that one which
  // may have several segments keeps "%2F", so that its slashes are those of the path.
  std::string ValueOf(const Variable& variable, std::string_view path) const;

  std::vector<std::optional<std::string>> segments = {};  // Nothing stands for "*".
  Tail tail = Tail::kNothing;
  std::string verb = {};
  std::vector<Variable> variables = {};
};

// Removes ":verb" from the last segment of `path`, and returns the verb. Empty if there is none.
std::string_view TakeVerb(std::string_view* path);

// Whether "*" matches a segment: any but "", "." and "..", however those are encoded. No client
// that follows the rules for URLs sends the last two, and a handler might use a value as a path.
bool MatchesOneSegment(std::string_view segment);
// Whether "**" matches the `rest` of a path, which is empty or starts with '/'. It may end in '/'.
bool MatchesSegments(std::string_view rest);

}  // namespace flare::internal
