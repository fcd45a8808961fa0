#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "flare/base/buffer.h"

namespace flare::internal {

template <class T>
concept RangeOfArguments =
    std::ranges::range<const T> && !std::convertible_to<const T&, std::string_view>;

}  // namespace flare::internal

namespace flare::redis {

// A command's name and arguments, as in {"SET", key, value, "EX", 60}. Each argument is sent with
// its length, so it may hold any bytes and is never read as part of another. It owns copies.
class Command {
 public:
  template <class... Arguments>
  Command(std::string_view name, const Arguments&... arguments) : name_(name) {
    Add(name);
    (Add(arguments), ...);
  }

  // These append one argument.
  Command& Add(std::string_view bytes);
  Command& Add(const NoncontiguousBuffer& bytes) { return Add(FlattenSlow(bytes)); }
  Command& Add(std::floating_point auto number) { return AddNumber(static_cast<double>(number)); }
  template <std::integral Number>
  Command& Add(Number number) {
    static_assert(sizeof(Number) > 1, "give bytes as a string, and a number as a wider type");
    return AddNumber(std::conditional_t<std::is_signed_v<Number>, int64_t, uint64_t>{number});
  }

  // These append all that a pair or a container holds.
  template <class First, class Second>
  Command& Add(const std::pair<First, Second>& pair) {
    return Add(pair.first).Add(pair.second);
  }
  Command& Add(const internal::RangeOfArguments auto& range) {
    for (const auto& element : range) Add(element);
    return *this;
  }

  // If Redis answers it with an error, that is its Reply, and no failure of the call.
  Command& AllowError() {
    allows_error_ = true;
    return *this;
  }
  bool allows_error() const { return allows_error_; }

  const std::string& name() const { return name_; }
  // Those after the name. They last until the command is changed.
  std::vector<std::string_view> arguments() const;
  // As it is sent.
  std::string_view bytes() const { return bytes_; }

 private:
  Command& AddNumber(int64_t number);
  Command& AddNumber(uint64_t number);
  Command& AddNumber(double number);

  std::string name_;
  std::string bytes_ = "*0\r\n";
  size_t words_ = 0;
  bool allows_error_ = false;
};

}  // namespace flare::redis
