#pragma once

#include <fmt/core.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "flare/base/internal/text.h"

namespace flare::internal {

// A JSON value, held as its text. Whatever bytes a string is given, the text is valid.
class Json {
 public:
  Json(bool value) : text_(value ? "true" : "false") {}
  template <class Number>
  requires std::is_arithmetic_v<Number> Json(Number value) : text_(fmt::format("{}", value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(std::string_view value) : text_(1, '"') {
    for (const char byte : ToPrintable(value)) {
      if (byte == '"' || byte == '\\') text_ += '\\';
      text_ += byte;
    }
    text_ += '"';
  }

  static Json Object(std::initializer_list<std::pair<std::string_view, Json>> members) {
    Json object = Raw("{}");
    for (const auto& [name, value] : members) object.Insert(Json(name).text_ + ':' + value.text_);
    return object;
  }

  static Json Null() { return Raw("null"); }
  static Json Array() { return Raw("[]"); }
  template <class Range>
  static Json Array(const Range& values) {
    Json array = Array();
    for (const auto& value : values) array.Add(value);
    return array;
  }

  // For an array.
  void Add(const Json& value) { Insert(value.text_); }

  const std::string& text() const { return text_; }

 private:
  static Json Raw(const char* text) {
    Json json(false);
    json.text_ = text;
    return json;
  }

  void Insert(const std::string& item) {
    if (text_.size() > 2) text_.insert(text_.size() - 1, 1, ',');
    text_.insert(text_.size() - 1, item);
  }

  std::string text_;
};

}  // namespace flare::internal
