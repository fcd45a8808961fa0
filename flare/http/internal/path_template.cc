#include "flare/http/internal/path_template.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

using Tail = PathTemplate::Tail;

// The router recurses once for each.
constexpr size_t kMaxSegments = 64;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsWordChar(char c) {
  return (ToLower(c) >= 'a' && ToLower(c) <= 'z') || IsDigit(c) || c == '_';
}

// Those that a segment may hold (RFC 3986, section 3.3), less the template's own.
bool IsLiteralChar(char c) {
  return IsWordChar(c) || std::string_view("-.~%!$&'()+,;=@").find(c) != std::string_view::npos;
}

bool IsFieldPath(std::string_view name) {
  return std::ranges::all_of(Split(name, '.'), [](std::string_view word) {
    return !word.empty() && !IsDigit(word[0]) && std::ranges::all_of(word, IsWordChar);
  });
}

// Each step returns false once it has noted a fault.
class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(text) {}

  Expected<PathTemplate> Run() {
    if (ReadTemplate()) return std::move(parsed_);
    return Status(EINVAL, fmt::format("the path template \"{}\" {}", ToPrintable(text_), fault_));
  }

 private:
  bool ReadTemplate() {
    if (!Take("/")) return Fail("does not start with '/'");
    if (!ReadSegments(/*in_variable=*/false)) return false;
    if (Take(":")) {
      parsed_.verb = TakeWhile(IsLiteralChar);
      if (parsed_.verb.empty()) return Expect("a verb");
    }
    return rest_.empty() || Expect("its end");
  }

  bool ReadSegments(bool in_variable) {
    do {
      if (parsed_.tail != Tail::kNothing) return Fail("has a segment after \"**\"");
      if (parsed_.segments.size() == kMaxSegments) {
        return Fail(fmt::format("has over {} segments", kMaxSegments));
      }
      if (!(!in_variable && Take("{") ? ReadVariable() : ReadSegment())) return false;
    } while (Take("/"));
    return true;
  }

  bool ReadSegment() {
    if (Take("**")) {
      parsed_.tail = Tail::kSegments;
    } else if (Take("*")) {
      parsed_.segments.emplace_back();
    } else {
      const std::string_view literal = TakeWhile(IsLiteralChar);
      if (literal.empty() && !rest_.empty()) return Expect("a segment");  // It may end in '/'.
      parsed_.segments.emplace_back(literal);
    }
    return true;
  }

  bool ReadVariable() {
    const std::string name(TakeWhile([](char c) { return IsWordChar(c) || c == '.'; }));
    if (!IsFieldPath(name)) return Fail("has a variable whose name is not like id or book.name");
    if (std::ranges::count(parsed_.variables, name, &PathTemplate::Variable::name) != 0) {
      return Fail(fmt::format("has the variable {} twice", name));
    }
    const size_t begin = parsed_.segments.size();
    if (!Take("=")) {
      parsed_.segments.emplace_back();
    } else if (!ReadSegments(/*in_variable=*/true)) {
      return false;
    }
    const size_t end = parsed_.segments.size() + (parsed_.tail == Tail::kNothing ? 0 : 1);
    parsed_.variables.push_back({name, begin, end});
    return Take("}") || Expect("'}'");
  }

  bool Take(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view TakeWhile(bool (*belongs)(char)) {
    const std::string_view front(rest_.begin(), std::ranges::find_if_not(rest_, belongs));
    rest_.remove_prefix(front.size());
    return front;
  }

  bool Expect(std::string_view what) {
    if (rest_.empty()) return Fail(fmt::format("ends where it needs {}", what));
    return Fail(fmt::format("has \"{}\" where it needs {}", ToPrintable(rest_), what));
  }

  bool Fail(std::string fault) {
    fault_ = std::move(fault);
    return false;
  }

  const std::string_view text_;
  std::string_view rest_;
  PathTemplate parsed_;
  std::string fault_;
};

void AddLiterals(std::string_view path, PathTemplate* to) {
  if (path.empty()) return;
  for (const std::string_view literal : Split(path.substr(1), '/')) {
    to->segments.emplace_back(literal);
  }
}

std::string DecodeAllButSlashes(std::string_view text) {
  std::string decoded;
  for (size_t at = text.find("%2"); at != std::string_view::npos; at = text.find("%2", at)) {
    if (!EqualsIgnoringCase(text.substr(at, 3), "%2F")) {
      ++at;
      continue;
    }
    decoded.append(PercentDecode(text.substr(0, at))).append(text.substr(at, 3));
    text.remove_prefix(std::exchange(at, 0) + 3);
  }
  return decoded.append(PercentDecode(text));
}

}  // namespace

Expected<PathTemplate> PathTemplate::Parse(std::string_view text) { return Parser(text).Run(); }

PathTemplate PathTemplate::Exactly(std::string_view path) {
  PathTemplate exact{.verb = std::string(TakeVerb(&path))};
  AddLiterals(path, &exact);
  return exact;
}

PathTemplate PathTemplate::Prefix(std::string_view prefix) {
  const bool only_below = prefix.ends_with('/');
  PathTemplate covered{.tail = only_below ? Tail::kSomething : Tail::kAnything};
  AddLiterals(prefix.substr(0, prefix.size() - (only_below ? 1 : 0)), &covered);
  return covered;
}

std::string PathTemplate::ValueOf(const Variable& variable, std::string_view path) const {
  if (!verb.empty()) TakeVerb(&path);
  for (size_t i = 0; i <= variable.begin; ++i) TakeUntil(&path, '/');
  if (variable.end > segments.size()) return DecodeAllButSlashes(path);
  size_t size = 0;  // With a '/' after each segment.
  std::string_view rest = path;
  for (size_t i = variable.begin; i != variable.end; ++i) size += TakeUntil(&rest, '/').size() + 1;
  path = path.substr(0, size - 1);
  return variable.end - variable.begin == 1 ? PercentDecode(path) : DecodeAllButSlashes(path);
}

std::string_view TakeVerb(std::string_view* path) {
  const size_t at = path->find_last_of(":/");
  if (at == std::string_view::npos || (*path)[at] != ':' || at + 1 == path->size()) return {};
  const std::string_view verb = path->substr(at + 1);
  *path = path->substr(0, at);
  return verb;
}

bool MatchesOneSegment(std::string_view segment) {
  if (segment.empty()) return false;
  if (segment[0] != '.' && segment[0] != '%') return true;
  const std::string decoded = PercentDecode(segment.substr(0, sizeof "%2E%2E"));
  return decoded != "." && decoded != "..";
}

bool MatchesSegments(std::string_view rest) {
  for (TakeUntil(&rest, '/'); !rest.empty();) {
    if (!MatchesOneSegment(TakeUntil(&rest, '/'))) return false;
  }
  return true;
}

}  // namespace flare::internal
