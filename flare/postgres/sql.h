// A statement's text, and the values that go beside it.
#pragma once

#include <string_view>

namespace flare::postgres {

// One statement, with $1, $2 and so on for its parameters. It converts only from a constant, so a
// program that pastes a value into its SQL does not compile.
class Sql {
 public:
  consteval Sql(const char* text) : text_(text) {}
  consteval Sql(std::string_view text) : text_(text) {}

  // For text that is known only at run time, such as a migration's. It must hold nothing from a
  // client, and last until the statement has run. Metrics and spans do not show it.
  static constexpr Sql Trusted(std::string_view text) { return Sql(text, /*constant=*/false); }

  std::string_view text() const { return text_; }
  bool constant() const { return constant_; }

 private:
  constexpr Sql(std::string_view text, bool constant) : text_(text), constant_(constant) {}

  std::string_view text_;
  bool constant_ = true;
};

// A parameter of the type bytea. A string by itself is text.
struct Bytes {
  std::string_view data;
};

}  // namespace flare::postgres
