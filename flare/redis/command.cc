#include "flare/redis/command.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "flare/base/internal/text.h"

namespace flare::redis {
namespace {

constexpr size_t kUsualBytes = 120;   // So that most commands allocate once.
constexpr size_t kFramingBytes = 32;  // Around one word, at most.

std::string_view View(const fmt::format_int& digits) { return {digits.data(), digits.size()}; }

}  // namespace

Command& Command::Add(std::string_view bytes) {
  const size_t needed = bytes_.size() + bytes.size() + kFramingBytes;
  if (needed > bytes_.capacity()) bytes_.reserve(std::max(needed + needed / 2, kUsualBytes));
  bytes_.append("$").append(View(fmt::format_int(bytes.size()))).append("\r\n");
  bytes_.append(bytes).append("\r\n");
  bytes_.replace(1, bytes_.find('\r') - 1, View(fmt::format_int(++words_)));
  return *this;
}

Command& Command::AddNumber(int64_t number) { return Add(View(fmt::format_int(number))); }
Command& Command::AddNumber(uint64_t number) { return Add(View(fmt::format_int(number))); }
Command& Command::AddNumber(double number) { return Add(fmt::to_string(number)); }

std::vector<std::string_view> Command::arguments() const {
  std::vector<std::string_view> arguments;
  std::string_view rest = bytes_;
  internal::TakeUntil(&rest, '\n');
  for (bool is_name = true; !rest.empty(); is_name = false) {
    const std::string_view head = internal::TakeUntil(&rest, '\n');
    size_t size = 0;
    std::from_chars(head.data() + 1, head.data() + head.size(), size);
    if (!is_name) arguments.push_back(rest.substr(0, size));
    rest.remove_prefix(size + 2);
  }
  return arguments;
}

}  // namespace flare::redis
