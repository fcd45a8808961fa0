// The small pieces of HTTP's grammar (RFC 9110, section 5) that several files need.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "flare/base/internal/text.h"

namespace flare::internal {

constexpr char ToLower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c | 0x20) : c; }

inline constexpr auto kTokenChars = [] {
  std::array<bool, 256> table{};
  for (char c = 'A'; c <= 'Z'; ++c) table[c] = table[ToLower(c)] = true;
  for (const char c : std::string_view("0123456789-!#$%&'*+.^_`|~")) table[c] = true;
  return table;
}();

// Whether `c` may be part of a method or of a field's name.
constexpr bool IsTokenChar(char c) { return kTokenChars[static_cast<uint8_t>(c)]; }

// Whether `c` may be part of a field's value: all but the control characters.
constexpr bool IsValueChar(char c) {
  return (static_cast<unsigned char>(c) >= ' ' && c != '\x7F') || c == '\t';
}

// How many bytes there are before the first that is DEL or below `least`. It looks at eight at a
// time: only such a byte, or one after it, borrows into its top bit.
inline size_t CountNoneBelow(uint8_t least, std::string_view text) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kEach = 0x0101010101010101;
  size_t count = 0;
  for (uint64_t word = 0; text.size() - count >= sizeof word; count += sizeof word) {
    memcpy(&word, text.data() + count, sizeof word);
    const uint64_t borrows = (word - kEach * least) | ((word ^ (kEach * 0x7F)) - kEach);
    const uint64_t found = borrows & ~word & (kEach * 0x80);
    if (found != 0) return count + std::countr_zero(found) / 8;
  }
  for (; count != text.size(); ++count) {
    if (static_cast<uint8_t>(text[count]) < least || text[count] == '\x7F') break;
  }
  return count;
}

inline bool IsValue(std::string_view text) {
  return CountNoneBelow(' ', text) == text.size() || std::ranges::all_of(text, IsValueChar);
}

// Out of line, or each function that compares names would pay for this loop's registers.
[[gnu::noinline]] inline bool AreEqualInLowerCase(std::string_view a, std::string_view same_size) {
  return std::equal(a.begin(), a.end(), same_size.begin(),
                    [](char x, char y) { return ToLower(x) == ToLower(y); });
}

// Most peers spell names as we do.
[[gnu::always_inline]] inline bool EqualsIgnoringCase(std::string_view a, std::string_view b) {
  return a.size() == b.size() && (a == b || AreEqualInLowerCase(a, b));
}

// To HTTP, a stray CR or LF is an error and no white space.
constexpr std::string_view TrimBlanks(std::string_view text) {
  return Trim(text, [](char c) { return c == ' ' || c == '\t'; });
}

// Whether a comma-separated list has `token`, in any case.
inline bool ListHas(std::string_view list, std::string_view token) {
  while (!list.empty()) {
    if (EqualsIgnoringCase(TrimBlanks(TakeUntil(&list, ',')), token)) return true;
  }
  return false;
}

}  // namespace flare::internal
