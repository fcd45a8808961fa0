#include "flare/rpc/internal/call/json/scanner.h"

#include <charconv>
#include <cstddef>
#include <cstdint>

namespace flare::internal {
namespace {

bool IsSurrogate(char32_t code) { return code >= 0xD800 && code < 0xE000; }
bool IsLowSurrogate(char32_t code) { return code >= 0xDC00 && code < 0xE000; }

void AppendUtf8(char32_t code, std::string* text) {
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr uint8_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  *text += static_cast<char>(kLeads[more] | code >> (6 * more));
  for (int i = more; i-- != 0;) *text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

}  // namespace

std::string_view JsonScanner::TakePlainCharacters() {
  size_t size = 0;
  for (; size != rest_.size(); ++size) {
    const auto c = static_cast<uint8_t>(rest_[size]);
    if (c == '"' || c == '\\' || c < ' ') break;
  }
  const std::string_view plain(rest_.data(), size);
  rest_.remove_prefix(size);
  return plain;
}

std::optional<std::string_view> JsonScanner::TakeString() {
  if (!Take('"')) return std::nullopt;
  std::string_view text = TakePlainCharacters();
  if (rest_.starts_with('\\')) [[unlikely]] {
    for (unescaped_ = text; rest_.starts_with('\\'); unescaped_ += TakePlainCharacters()) {
      if (!TakeEscape()) return std::nullopt;
    }
    text = unescaped_;
  }
  if (!rest_.starts_with('"')) return std::nullopt;
  rest_.remove_prefix(1);
  return text;
}

bool JsonScanner::TakeEscape() {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  if (const size_t at = rest_.size() < 2 ? kLetters.size() : kLetters.find(rest_[1]);
      at < kLetters.size()) {
    unescaped_ += kMeanings[at];
    rest_.remove_prefix(2);
    return true;
  }
  std::optional<char32_t> code = TakeHex();
  if (!code || IsLowSurrogate(*code)) return false;
  if (IsSurrogate(*code)) {
    const std::optional<char32_t> low = TakeHex();
    if (!low || !IsLowSurrogate(*low)) return false;
    code = 0x10000 + ((*code & 0x3FF) << 10 | (*low & 0x3FF));
  }
  AppendUtf8(*code, &unescaped_);
  return true;
}

// \uXXXX.
std::optional<char32_t> JsonScanner::TakeHex() {
  constexpr size_t kSize = 6;
  if (rest_.size() < kSize || !rest_.starts_with("\\u")) return std::nullopt;
  uint16_t code = 0;
  const char* const end = &rest_[kSize - 1] + 1;
  if (std::from_chars(&rest_[2], end, code, 16).ptr != end) return std::nullopt;
  rest_.remove_prefix(kSize);
  return code;
}

std::optional<std::string_view> JsonScanner::TakeNumber() {
  Peek();
  size_t size = 0;
  const auto take = [&](std::string_view any_of) {
    const bool found = size != rest_.size() && any_of.find(rest_[size]) != std::string_view::npos;
    size += found ? 1 : 0;
    return found;
  };
  const auto take_digits = [&] {
    const size_t before = size;
    while (size != rest_.size() && rest_[size] >= '0' && rest_[size] <= '9') ++size;
    return size != before;
  };
  take("-");
  if (!take("0") && !take_digits()) return std::nullopt;
  if (take(".") && !take_digits()) return std::nullopt;
  if (take("eE")) {
    take("+-");
    if (!take_digits()) return std::nullopt;
  }
  const std::string_view number = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return number;
}

}  // namespace flare::internal
