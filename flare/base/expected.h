#pragma once

#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include "flare/base/logging.h"
#include "flare/base/status.h"

namespace flare {

// A value, or the error that explains its absence. It converts from either, so a function returns
// whichever it has. Asking for the one that it does not hold ends the process.
template <class T, class E = Status>
class [[nodiscard]] Expected {
  static_assert(!std::is_same_v<T, E>, "a value could not be told from an error");

  template <class U>
  static constexpr bool kMakesValue =
      std::conjunction_v<std::negation<std::is_same<std::decay_t<U>, Expected>>,
                         std::negation<std::is_same<std::decay_t<U>, E>>,
                         std::is_convertible<U, T>>;

 public:
  using value_type = T;
  using error_type = E;

  Expected() = default;
  template <class U = T, class = std::enable_if_t<kMakesValue<U>>>
  Expected(U&& value) : held_(std::in_place_index<kValue>, std::forward<U>(value)) {}
  Expected(E error) : held_(std::in_place_index<kError>, std::move(error)) {}

  bool has_value() const { return held_.index() == kValue; }
  explicit operator bool() const { return has_value(); }

  T& value() & { return Value(*this); }
  const T& value() const& { return Value(*this); }
  T&& value() && { return std::move(Value(*this)); }

  T& operator*() & { return value(); }
  const T& operator*() const& { return value(); }
  T&& operator*() && { return std::move(value()); }
  T* operator->() { return &value(); }
  const T* operator->() const { return &value(); }

  T value_or(T fallback) const& { return has_value() ? value() : std::move(fallback); }
  T value_or(T fallback) && { return std::move(has_value() ? value() : fallback); }

  E& error() & { return Error(*this); }
  const E& error() const& { return Error(*this); }
  E&& error() && { return std::move(Error(*this)); }

 private:
  static constexpr size_t kValue = 0;
  static constexpr size_t kError = 1;

  static auto& Value(auto& self) {
    FLARE_CHECK(self.has_value(), "the Expected holds {}", internal::Printable(self.error()));
    return *std::get_if<kValue>(&self.held_);
  }
  template <class Self>
  static std::conditional_t<std::is_const_v<Self>, const E&, E&> Error(Self& self) {
    FLARE_CHECK(self.held_.index() == kError, "the Expected holds no error");
    return *std::get_if<kError>(&self.held_);
  }

  std::variant<T, E> held_;
};

// Success, which is the default, or an error.
template <class E>
class [[nodiscard]] Expected<void, E> {
 public:
  using value_type = void;
  using error_type = E;

  Expected() = default;
  Expected(E error) : error_(std::move(error)) {}

  bool has_value() const { return !error_.has_value(); }
  explicit operator bool() const { return has_value(); }

  const E& error() const& {
    FLARE_CHECK(error_.has_value(), "the Expected holds no error");
    return *error_;
  }
  E&& error() && {
    FLARE_CHECK(error_.has_value(), "the Expected holds no error");
    return *std::move(error_);
  }

 private:
  std::optional<E> error_;
};

}  // namespace flare
