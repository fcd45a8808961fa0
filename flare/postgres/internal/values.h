// C++ values to and from PostgreSQL's text forms.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "flare/base/expected.h"
#include "flare/base/internal/text.h"
#include "flare/postgres/sql.h"

namespace flare::internal::postgres {

using Time = std::chrono::system_clock::time_point;

template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;

template <class T>
concept Number = std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && !std::is_same_v<T, char>;

struct Parameter {
  std::optional<std::string> data;  // Empty for NULL.
  bool is_bytes = false;
};

std::string FormatTime(Time time);
void AppendElement(const Parameter& element, std::string* array);

template <class T>
Parameter Encode(const T& value) {
  if constexpr (std::is_same_v<T, std::nullopt_t>) {
    return {};
  } else if constexpr (kIsOptional<T>) {
    return value ? Encode(*value) : Parameter();
  } else if constexpr (std::is_same_v<T, bool>) {
    return {value ? "t" : "f"};
  } else if constexpr (Number<T>) {
    return {fmt::format("{}", value)};
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return {std::string(std::string_view(value))};
  } else if constexpr (std::is_same_v<T, flare::postgres::Bytes>) {
    return {std::string(value.data), /*is_bytes=*/true};
  } else if constexpr (std::is_convertible_v<T, Time>) {
    return {FormatTime(value)};
  } else {
    static_assert(std::ranges::range<T>, "this type cannot be a parameter: see database.h");
    std::string array = "{";
    for (const std::ranges::range_value_t<T>& each : value) AppendElement(Encode(each), &array);
    return {std::move(array) + "}"};
  }
}

// Its texts end in a zero byte, beyond their sizes.
struct Field {
  std::string_view column;
  std::optional<std::string_view> text;  // Empty for NULL.
  bool is_bytes = false;
};
using Fields = std::span<const Field>;

// These take a field that is not NULL, and return whether it is such a value.
bool Parse(const Field& field, bool* value);
bool Parse(const Field& field, std::string* value);
bool Parse(const Field& field, Time* value);
template <Number T>
bool Parse(const Field& field, T* value) {
  const std::optional<T> parsed = ParseDecimal<T>(*field.text);
  if (parsed) *value = *parsed;
  return parsed.has_value();
}

Status WrongColumnCount(size_t columns, size_t types);
Status WrongType(const Field& field);

template <class T>
Status Decode(const Field& field, T* value) {
  if constexpr (kIsOptional<T>) {
    return field.text ? Decode(field, &value->emplace()) : Status();
  } else {
    return field.text && Parse(field, value) ? Status() : WrongType(field);
  }
}

template <class... Columns>
Expected<std::tuple<Columns...>> DecodeRow(Fields fields) {
  if (fields.size() != sizeof...(Columns)) {
    return WrongColumnCount(fields.size(), sizeof...(Columns));
  }
  std::tuple<Columns...> row;
  Status status;
  const Field* field = fields.data();
  std::apply([&](auto&... each) { (void)((status = Decode(*field++, &each)).ok() && ...); }, row);
  if (!status.ok()) return status;
  return row;
}

}  // namespace flare::internal::postgres
