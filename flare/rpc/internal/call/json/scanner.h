#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace flare::internal {

// Takes the tokens of strict JSON (RFC 8259) from a text that is valid UTF-8. Each function first
// passes over white space, and fails if anything else is next.
class JsonScanner {
 public:
  explicit JsonScanner(std::string_view text) : rest_(text) {}

  // The next character, or 0 at the end.
  char Peek() {
    for (; !rest_.empty(); rest_.remove_prefix(1)) {
      const char c = rest_.front();
      if (c > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t')) return c;
    }
    return 0;
  }
  bool AtEnd() { return Peek() == 0 && rest_.empty(); }

  bool Take(char c) {
    if (Peek() != c) return false;
    rest_.remove_prefix(1);
    return true;
  }
  bool Take(std::string_view word) {
    if (Peek() != word.front() || !rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  // Without its quotes and escapes. It lasts until the next one is taken.
  std::optional<std::string_view> TakeString();
  // As it is written.
  std::optional<std::string_view> TakeNumber();

  // Calls `read` for each element or member, of which it must take all, between the two brackets.
  template <class F>
  bool TakeList(char open, char close, F read) {
    if (!Take(open)) return false;
    if (Take(close)) return true;
    do {
      if (!read()) return false;
    } while (Take(','));
    return Take(close);
  }

 private:
  std::string_view TakePlainCharacters();
  bool TakeEscape();
  std::optional<char32_t> TakeHex();

  std::string_view rest_;
  std::string unescaped_;
};

}  // namespace flare::internal
