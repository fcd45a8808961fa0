#pragma once

#include <cstddef>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/status.h"
#include "flare/http/headers.h"

namespace flare {

// The named values that travel beside a call's messages, in order. Names match in any case.
//
// A name that ends in "-bin" has any bytes as its value. Other values are text, whose control
// characters become spaces. Views that this class returns last until it next changes. As
// thread-safe as a std::string.
class Metadata {
 public:
  using Field = HttpHeaders::Field;

  class Iterator {
   public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = Field;
    using difference_type = std::ptrdiff_t;
    using pointer = const Field*;
    using reference = const Field&;

    Iterator() = default;

    const Field& operator*() const { return field_; }
    const Field* operator->() const { return &field_; }
    Iterator& operator++() { return *this = Iterator(std::next(place_), next_bytes_); }
    Iterator operator++(int) {
      const Iterator old = *this;
      ++*this;
      return old;
    }
    bool operator==(const Iterator& other) const { return place_ == other.place_; }

   private:
    friend class Metadata;
    Iterator(HttpHeaders::Iterator place, const std::string* next_bytes);

    Field field_;
    HttpHeaders::Iterator place_;
    const std::string* next_bytes_ = nullptr;
  };

  Metadata() = default;
  Metadata(const Metadata& other);
  Metadata(Metadata&&) noexcept = default;
  Metadata& operator=(const Metadata& other) { return *this = Metadata(other); }
  Metadata& operator=(Metadata&&) noexcept = default;
  ~Metadata() = default;

  // The value of the first field called `name`.
  std::optional<std::string_view> TryGet(std::string_view name) const;
  // The values of all fields called `name`.
  std::vector<std::string_view> TryGetMultiple(std::string_view name) const;
  bool contains(std::string_view name) const { return fields_.contains(name); }

  bool empty() const { return fields_.empty(); }
  Iterator begin() const { return {fields_.begin(), bytes_ ? bytes_->data() : nullptr}; }
  Iterator end() const { return {}; }

  // Replaces the fields called `name`.
  void Set(std::string_view name, std::string_view value);

  // The form in which it travels, on every protocol. Binary values are in base64 there.
  const HttpHeaders& http_fields() const { return fields_; }
  // Adds a field in that form. Fails with EINVAL, and adds nothing, if its value is malformed.
  Status AppendHttpField(std::string_view name, std::string_view value);

 private:
  void AppendBinary(std::string_view name, std::string bytes);

  HttpHeaders fields_;
  std::unique_ptr<std::vector<std::string>> bytes_;  // One for each binary field, in their order.
};

}  // namespace flare
