#include "flare/base/internal/secret.h"

#include <fmt/core.h>
#include <sys/random.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>
#include <vector>

#include "flare/base/logging.h"

namespace flare::internal {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

char InLowerCase(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool IsNameChar(char c) {
  return (InLowerCase(c) >= 'a' && InLowerCase(c) <= 'z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '-';
}

// Where in `rest`, which follows the word `name`, a secret begins and ends. It may be empty.
std::pair<size_t, size_t> FindSecret(std::string_view name, std::string_view rest) {
  const auto within = [&](size_t place) { return std::min(place, rest.size()); };
  if (rest.starts_with("://")) {
    const size_t at = rest.substr(0, rest.find_first_of(kBlanks)).rfind('@');
    return {3, at == std::string_view::npos ? 3 : at};
  }
  const size_t begin = within(rest.find_first_not_of(" \t\"'=:"));
  const std::string_view between = rest.substr(0, begin);
  if (name != "Bearer" && (between.find_first_of("=:") == between.npos || !NamesSecret(name))) {
    return {0, 0};
  }
  if (between.ends_with('"') || between.ends_with('\'')) {
    return {begin, within(rest.find(between.back(), begin))};
  }
  // An Authorization field has a scheme in front of its secret.
  const bool has_scheme = name.ends_with("uthorization");
  return {begin, within(rest.find_first_of(has_scheme ? "\r\n" : kBlanks, begin))};
}

}  // namespace

std::string RandomHex(size_t bytes) {
  std::vector<unsigned char> random(bytes);
  ssize_t got = 0;
  do {
    got = getrandom(random.data(), bytes, 0);
  } while (got < 0 && errno == EINTR);
  FLARE_CHECK(got == static_cast<ssize_t>(bytes), "getrandom has failed, with errno {}", errno);
  std::string hex;
  for (const unsigned char byte : random) hex += fmt::format("{:02x}", byte);
  return hex;
}

bool MatchesSecret(std::string_view given, std::string_view secret) {
  if (given.size() != secret.size()) return false;
  volatile unsigned difference = 0;  // So that no compiler leaves the loop early.
  for (size_t i = 0; i != secret.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ secret[i]);
  }
  return difference == 0;
}

bool NamesSecret(std::string_view name) {
  constexpr std::array<std::string_view, 11> kWords = {"pass", "pwd",        "secret", "token",
                                                       "key",  "credential", "auth",   "cookie",
                                                       "seed", "salt",       "_pin_"};
  std::string lower = fmt::format("_{}_", name);
  std::transform(lower.begin(), lower.end(), lower.begin(), InLowerCase);
  return std::any_of(kWords.begin(), kWords.end(),
                     [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

std::string MaskSecrets(std::string_view text) {
  std::string masked;
  while (!text.empty()) {
    const size_t length = std::find_if_not(text.begin(), text.end(), IsNameChar) - text.begin();
    const std::string_view word = text.substr(0, std::max<size_t>(length, 1));
    masked += word;
    text.remove_prefix(word.size());
    const auto [begin, end] = FindSecret(word, text);
    if (begin == end) continue;
    masked.append(text.substr(0, begin)).append("***");
    text.remove_prefix(end);
  }
  return masked;
}

}  // namespace flare::internal
