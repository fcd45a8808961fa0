#pragma once

#include <cstddef>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace flare {

namespace internal {
class HttpParser;
}  // namespace internal

// The header fields of a request or response, in order. Names match in any case.
//
// No text can break out of its field: when one is added, control characters in its value become
// spaces, and characters that a name cannot hold become '_'. Views that this class returns last
// until it next changes. As thread-safe as a std::string.
class HttpHeaders {
 public:
  struct Field {
    std::string_view name;
    std::string_view value;
  };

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
    Iterator& operator++() { return *this = Iterator(rest_); }
    Iterator operator++(int) {
      const Iterator old = *this;
      ++*this;
      return old;
    }
    bool operator==(const Iterator& other) const {
      return field_.name.data() == other.field_.name.data();
    }

   private:
    friend class HttpHeaders;
    explicit Iterator(std::string_view lines);

    Field field_;
    std::string_view rest_;
  };

  // The value of the first field called `name`.
  std::optional<std::string_view> TryGet(std::string_view name) const;
  // The values of all fields called `name`.
  std::vector<std::string_view> TryGetMultiple(std::string_view name) const;
  bool contains(std::string_view name) const { return TryGet(name).has_value(); }

  // Set replaces the fields called `name`; Append adds one more.
  void Set(std::string_view name, std::string_view value);
  void Append(std::string_view name, std::string_view value);
  // Removes the fields called `name`, and says whether there were any.
  bool Remove(std::string_view name);
  void clear() { lines_.clear(); }

  bool empty() const { return lines_.empty(); }
  // Of its fields, as HTTP/1 writes them.
  size_t ByteSize() const { return lines_.size(); }
  Iterator begin() const { return Iterator(lines_); }
  Iterator end() const { return {}; }

 private:
  friend class internal::HttpParser;

  // Valid field lines, each ending in CRLF. A message has few, so one string beats any index.
  std::string lines_;
};

}  // namespace flare
